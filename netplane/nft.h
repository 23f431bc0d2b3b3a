#pragma once

#include <linux/netfilter/nf_tables.h>

#include <span>
#include <string>
#include <vector>

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "common/ipv4.h"
#include "netplane/netlink.h"

// Just enough of nftables to write rules that read like nft's own.
namespace cordon::netplane::nft {

// Every table of ours has this name; they differ in family.
inline constexpr const char* kTable = "cordon";

using Bytes = std::vector<uint8_t>;

// In network byte order.
Bytes Be16(uint16_t value);
Bytes Be32(uint32_t value);
Bytes Text(std::string_view text);

struct Field {
  nft_payload_bases header;
  uint32_t offset;
  uint32_t size;
};

// A rule works on one value at a time: load it, perhaps mask it, then compare it.
class Rule {
 public:
  explicit Rule(std::string_view comment);

  Rule&& Load(Field field) &&;
  Rule&& Load(nft_meta_keys key) &&;
  Rule&& Mask(const Bytes& mask) &&;
  // Fewer bytes than were loaded match a prefix.
  Rule&& Is(const Bytes& value, nft_cmp_ops comparison = NFT_CMP_EQ) &&;
  Rule&& IsNot(const Bytes& value) && { return std::move(*this).Is(value, NFT_CMP_NEQ); }
  Rule&& IsIn(const char* set) && { return std::move(*this).LookUp(set, 0); }
  Rule&& IsNotIn(const char* set) && { return std::move(*this).LookUp(set, NFT_LOOKUP_F_INV); }

  // Both count the packet.
  Rule&& Accept() &&;
  Rule&& Drop() &&;

  nftnl_rule* get() const { return rule_.get(); }

 private:
  Rule&& LookUp(const char* set, uint32_t flags) &&;
  Rule&& Decide(uint32_t verdict) &&;
  nftnl_expr* Add(const char* kind);

  Owned<nftnl_rule, nftnl_rule_free> rule_;
};

struct Chain {
  uint16_t family;
  std::string name;
  uint32_t hook = 0;
  int priority = 0;
  uint32_t policy = 0;
  std::string device;  // For the netdev family.
};

// Changes that the kernel makes all at once, or not at all.
class Transaction {
 public:
  Transaction();

  void AddTable(uint16_t family);
  // Succeeds whether or not the table exists.
  void DeleteTable(uint16_t family);
  void AddChain(const Chain& chain, std::span<const Rule> rules);
  void DeleteChain(uint16_t family, const std::string& name);
  void AddAddressSet(uint16_t family, const char* name);
  void AddElement(uint16_t family, const char* set, Ipv4 address);
  void DeleteElement(uint16_t family, const char* set, Ipv4 address);

  // Returns the kernel's errno, or 0.
  int TryCommit(Netlink& netfilter);
  void Commit(Netlink& netfilter, std::string_view step);

 private:
  void Append(const std::function<nlmsghdr*(char* buffer)>& build);
  template <class Object>
  void Append(uint16_t type, uint16_t family, uint16_t flags, Object* object, auto build_payload);
  void AppendTable(uint16_t type, uint16_t family);
  void AppendElement(uint16_t type, uint16_t family, const char* set, Ipv4 address);

  std::vector<char> messages_;
};

}  // namespace cordon::netplane::nft
