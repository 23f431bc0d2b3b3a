#pragma once

#include <linux/netfilter/nf_tables.h>

#include <span>
#include <string>
#include <vector>

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "common/host/daemon.h"
#include "common/net/ipv4.h"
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
// In host byte order, as the kernel holds what it knows about a packet.
Bytes Native(uint32_t value);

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
  Rule&& IsIn(const char* set) &&;

  // Whether the packet's connection has been seen both ways, or is an error about such a one.
  Rule&& IsEstablished() &&;
  // Gives the packet to the transparent listener on the port that `map` has for the loaded value.
  Rule&& SteerBy(const char* map) &&;
  Rule&& Masquerade() &&;
  // Both count the packet.
  Rule&& Accept() &&;
  Rule&& Drop() &&;

  nftnl_rule* get() const { return rule_.get(); }

 private:
  nftnl_expr* LookUp(const char* set);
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
  const char* type = "filter";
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
  // Of addresses. As a map, it gives a port for each.
  void AddSet(uint16_t family, const char* name, bool is_map = false);
  void AddElement(uint16_t family, const char* set, Ipv4 address,
                  std::optional<uint16_t> port = std::nullopt);
  void DeleteElement(uint16_t family, const char* set, Ipv4 address);

  size_t rules() const { return rules_; }

  // Returns the kernel's errno, or 0.
  int TryCommit(Netlink& netfilter);
  void Commit(Netlink& netfilter, std::string_view step);

 private:
  void Append(const std::function<nlmsghdr*(char* buffer)>& build);
  template <class Object>
  void Append(uint16_t type, uint16_t family, uint16_t flags, Object* object, auto build_payload);
  void AppendTable(uint16_t type, uint16_t family);
  void AppendElement(uint16_t type, uint16_t family, const char* set, Ipv4 address,
                     std::optional<uint16_t> port);

  std::vector<char> messages_;
  size_t rules_ = 0;
};

// Changes whenever anyone changes any table.
uint32_t Generation(Netlink& netfilter);
// In all of our tables.
size_t CountRules(Netlink& netfilter);

}  // namespace cordon::netplane::nft
