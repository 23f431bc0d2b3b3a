#include "netplane/nft.h"

#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink.h>

#include <array>
#include <bit>

#include <libnftnl/chain.h>
#include <libnftnl/set.h>
#include <libnftnl/table.h>
#include <libnftnl/udata.h>

#include "common/base/error.h"
#include "common/base/json.h"

namespace cordon::netplane::nft {
namespace {

constexpr uint32_t kIpv4AddressType = 7;  // nft's own numbering, which it needs to print a set.
constexpr uint32_t kPortType = 13;
constexpr uint32_t kEstablishedOrRelated = 0b110;

void SetBytes(nftnl_expr* expression, uint16_t attribute, const Bytes& bytes) {
  nftnl_expr_set(expression, attribute, bytes.data(), static_cast<uint32_t>(bytes.size()));
}

Owned<nftnl_chain, nftnl_chain_free> NamedChain(const std::string& name) {
  Owned<nftnl_chain, nftnl_chain_free> chain(nftnl_chain_alloc());
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TABLE, kTable);
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_NAME, name.c_str());
  return chain;
}

Owned<nftnl_set, nftnl_set_free> NamedSet(const char* name) {
  Owned<nftnl_set, nftnl_set_free> set(nftnl_set_alloc());
  nftnl_set_set_str(set.get(), NFTNL_SET_TABLE, kTable);
  nftnl_set_set_str(set.get(), NFTNL_SET_NAME, name);
  return set;
}

}  // namespace

Bytes Be16(uint16_t value) { return {static_cast<uint8_t>(value >> 8), static_cast<uint8_t>(value)}; }

Bytes Be32(uint32_t value) { return Native(htonl(value)); }

Bytes Native(uint32_t value) {
  const auto bytes = std::bit_cast<std::array<uint8_t, 4>>(value);
  return {bytes.begin(), bytes.end()};
}

Bytes Text(std::string_view text) { return {text.begin(), text.end()}; }

Rule::Rule(std::string_view comment) : rule_(nftnl_rule_alloc()) {
  const Owned<nftnl_udata_buf, nftnl_udata_buf_free> data(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
  nftnl_udata_put_strz(data.get(), NFTNL_UDATA_RULE_COMMENT, std::string(comment).c_str());
  nftnl_rule_set_data(get(), NFTNL_RULE_USERDATA, nftnl_udata_buf_data(data.get()),
                      nftnl_udata_buf_len(data.get()));
  nftnl_rule_set_str(get(), NFTNL_RULE_TABLE, kTable);
}

nftnl_expr* Rule::Add(const char* kind) {
  nftnl_expr* expression = nftnl_expr_alloc(kind);
  nftnl_rule_add_expr(get(), expression);
  return expression;
}

Rule&& Rule::Load(Field field) && {
  nftnl_expr* payload = Add("payload");
  nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, field.header);
  nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, field.offset);
  nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, field.size);
  nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
  return std::move(*this);
}

Rule&& Rule::Load(nft_meta_keys key) && {
  nftnl_expr* meta = Add("meta");
  nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
  nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
  return std::move(*this);
}

Rule&& Rule::Mask(const Bytes& mask) && {
  nftnl_expr* bitwise = Add("bitwise");
  nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
  nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
  nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_LEN, static_cast<uint32_t>(mask.size()));
  SetBytes(bitwise, NFTNL_EXPR_BITWISE_MASK, mask);
  SetBytes(bitwise, NFTNL_EXPR_BITWISE_XOR, Bytes(mask.size()));
  return std::move(*this);
}

Rule&& Rule::Is(const Bytes& value, nft_cmp_ops comparison) && {
  nftnl_expr* compare = Add("cmp");
  nftnl_expr_set_u32(compare, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
  nftnl_expr_set_u32(compare, NFTNL_EXPR_CMP_OP, comparison);
  SetBytes(compare, NFTNL_EXPR_CMP_DATA, value);
  return std::move(*this);
}

nftnl_expr* Rule::LookUp(const char* set) {
  nftnl_expr* lookup = Add("lookup");
  nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1);
  nftnl_expr_set_str(lookup, NFTNL_EXPR_LOOKUP_SET, set);
  return lookup;
}

Rule&& Rule::IsIn(const char* set) && {
  LookUp(set);
  return std::move(*this);
}

Rule&& Rule::IsEstablished() && {
  nftnl_expr* state = Add("ct");
  nftnl_expr_set_u32(state, NFTNL_EXPR_CT_KEY, NFT_CT_STATE);
  nftnl_expr_set_u32(state, NFTNL_EXPR_CT_DREG, NFT_REG_1);
  return std::move(*this).Mask(Native(kEstablishedOrRelated)).IsNot(Native(0));
}

Rule&& Rule::SteerBy(const char* map) && {
  nftnl_expr_set_u32(LookUp(map), NFTNL_EXPR_LOOKUP_DREG, NFT_REG_1);
  nftnl_expr* proxy = Add("tproxy");
  nftnl_expr_set_u32(proxy, NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4);
  nftnl_expr_set_u32(proxy, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_1);
  return std::move(*this);
}

Rule&& Rule::Masquerade() && {
  Add("masq");
  return std::move(*this);
}

Rule&& Rule::Accept() && { return std::move(*this).Decide(NF_ACCEPT); }
Rule&& Rule::Drop() && { return std::move(*this).Decide(NF_DROP); }

Rule&& Rule::Decide(uint32_t verdict) && {
  Add("counter");
  nftnl_expr* immediate = Add("immediate");
  nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
  nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_VERDICT, verdict);
  return std::move(*this);
}

Transaction::Transaction() {
  Append([](char* buffer) { return nftnl_batch_begin(buffer, 0); });
}

void Transaction::Append(const std::function<nlmsghdr*(char*)>& build) {
  alignas(nlmsghdr) std::array<char, 8192> buffer{};
  const nlmsghdr* message = build(buffer.data());
  messages_.insert(messages_.end(), buffer.begin(), buffer.begin() + NLMSG_ALIGN(message->nlmsg_len));
}

template <class Object>
void Transaction::Append(uint16_t type, uint16_t family, uint16_t flags, Object* object, auto build_payload) {
  Append([&](char* buffer) {
    nlmsghdr* message = nftnl_nlmsg_build_hdr(buffer, type, family, flags, 0);
    build_payload(message, object);
    return message;
  });
}

void Transaction::AppendTable(uint16_t type, uint16_t family) {
  const Owned<nftnl_table, nftnl_table_free> table(nftnl_table_alloc());
  nftnl_table_set_str(table.get(), NFTNL_TABLE_NAME, kTable);
  Append(type, family, 0, table.get(), nftnl_table_nlmsg_build_payload);
}

void Transaction::AddTable(uint16_t family) { AppendTable(NFT_MSG_NEWTABLE, family); }

void Transaction::DeleteTable(uint16_t family) {
  AddTable(family);
  AppendTable(NFT_MSG_DELTABLE, family);
}

void Transaction::AddChain(const Chain& chain, std::span<const Rule> rules) {
  const auto object = NamedChain(chain.name);
  nftnl_chain_set_str(object.get(), NFTNL_CHAIN_TYPE, chain.type);
  nftnl_chain_set_u32(object.get(), NFTNL_CHAIN_HOOKNUM, chain.hook);
  nftnl_chain_set_s32(object.get(), NFTNL_CHAIN_PRIO, chain.priority);
  nftnl_chain_set_u32(object.get(), NFTNL_CHAIN_POLICY, chain.policy);
  if (!chain.device.empty()) nftnl_chain_set_str(object.get(), NFTNL_CHAIN_DEV, chain.device.c_str());
  Append(NFT_MSG_NEWCHAIN, chain.family, NLM_F_CREATE | NLM_F_EXCL, object.get(),
         nftnl_chain_nlmsg_build_payload);
  rules_ += rules.size();
  for (const Rule& rule : rules) {
    nftnl_rule_set_str(rule.get(), NFTNL_RULE_CHAIN, chain.name.c_str());
    Append(NFT_MSG_NEWRULE, chain.family, NLM_F_CREATE | NLM_F_APPEND, rule.get(),
           nftnl_rule_nlmsg_build_payload);
  }
}

void Transaction::DeleteChain(uint16_t family, const std::string& name) {
  Append(NFT_MSG_DELCHAIN, family, 0, NamedChain(name).get(), nftnl_chain_nlmsg_build_payload);
}

void Transaction::AddSet(uint16_t family, const char* name, bool is_map) {
  const auto set = NamedSet(name);
  nftnl_set_set_u32(set.get(), NFTNL_SET_ID, static_cast<uint32_t>(messages_.size()));  // Any unique number.
  nftnl_set_set_u32(set.get(), NFTNL_SET_KEY_TYPE, kIpv4AddressType);
  nftnl_set_set_u32(set.get(), NFTNL_SET_KEY_LEN, sizeof(Ipv4));
  if (is_map) {
    nftnl_set_set_u32(set.get(), NFTNL_SET_FLAGS, NFT_SET_MAP);
    nftnl_set_set_u32(set.get(), NFTNL_SET_DATA_TYPE, kPortType);
    nftnl_set_set_u32(set.get(), NFTNL_SET_DATA_LEN, sizeof(uint16_t));
  }
  Append(NFT_MSG_NEWSET, family, NLM_F_CREATE, set.get(), nftnl_set_nlmsg_build_payload);
}

void Transaction::AppendElement(uint16_t type, uint16_t family, const char* set, Ipv4 address,
                                std::optional<uint16_t> port) {
  const auto object = NamedSet(set);
  nftnl_set_elem* element = nftnl_set_elem_alloc();
  nftnl_set_elem_add(object.get(), element);
  nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY, Be32(address).data(), sizeof address);
  if (port) nftnl_set_elem_set(element, NFTNL_SET_ELEM_DATA, Be16(*port).data(), sizeof *port);
  Append(type, family, 0, object.get(), nftnl_set_elems_nlmsg_build_payload);
}

void Transaction::AddElement(uint16_t family, const char* set, Ipv4 address, std::optional<uint16_t> port) {
  AppendElement(NFT_MSG_NEWSETELEM, family, set, address, port);
}

void Transaction::DeleteElement(uint16_t family, const char* set, Ipv4 address) {
  AppendElement(NFT_MSG_DELSETELEM, family, set, address, std::nullopt);
}

int Transaction::TryCommit(Netlink& netfilter) {
  Append([](char* buffer) { return nftnl_batch_end(buffer, 0); });
  return netfilter.TryExchange(messages_);
}

void Transaction::Commit(Netlink& netfilter, std::string_view step) {
  if (const int error = TryCommit(netfilter)) Fail(Code::kSystemError, "{}: {}", step, std::strerror(error));
}

uint32_t Generation(Netlink& netfilter) {
  alignas(nlmsghdr) std::array<char, 64> buffer{};
  uint32_t generation = 0;
  netfilter.Exchange(nftnl_nlmsg_build_hdr(buffer.data(), NFT_MSG_GETGEN, NFPROTO_UNSPEC, 0, 0),
                     "read the nftables generation", [&](const nlmsghdr& reply) {
                       if (const auto* id = FindAttribute(reply, sizeof(nfgenmsg), NFTA_GEN_ID))
                         generation = mnl_attr_get_u32(id);
                     });
  return generation;
}

size_t CountRules(Netlink& netfilter) {
  alignas(nlmsghdr) std::array<char, 128> buffer{};
  size_t count = 0;
  for (const int family : {NFPROTO_NETDEV, NFPROTO_INET, NFPROTO_IPV4}) {
    nlmsghdr* request =
        nftnl_nlmsg_build_hdr(buffer.data(), NFT_MSG_GETRULE, static_cast<uint16_t>(family), NLM_F_DUMP, 0);
    mnl_attr_put_strz(request, NFTA_RULE_TABLE, kTable);
    netfilter.Exchange(request, "list nftables rules", [&](const nlmsghdr& /*rule*/) { ++count; });
  }
  return count;
}

}  // namespace cordon::netplane::nft
