#include "netplane/firewall.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <bit>

// After netinet/in.h, whose definitions it would repeat.
#include <linux/netfilter.h>

#include "common/base/error.h"
#include "netplane/nft.h"

namespace cordon::netplane {
namespace {

using nft::Be16;
using nft::Be32;
using nft::Field;
using nft::Rule;

constexpr Field kEtherSource{NFT_PAYLOAD_LL_HEADER, 6, 6};
// Shows a VLAN tag even if the kernel has moved it.
constexpr Field kEtherType{NFT_PAYLOAD_LL_HEADER, 12, 2};
constexpr Field kArpProtocol{NFT_PAYLOAD_NETWORK_HEADER, 2, 2};
constexpr Field kArpHardwareSize{NFT_PAYLOAD_NETWORK_HEADER, 4, 1};
constexpr Field kArpProtocolSize{NFT_PAYLOAD_NETWORK_HEADER, 5, 1};
constexpr Field kArpSenderMac{NFT_PAYLOAD_NETWORK_HEADER, 8, 6};
constexpr Field kArpSender{NFT_PAYLOAD_NETWORK_HEADER, 14, 4};
constexpr Field kArpTarget{NFT_PAYLOAD_NETWORK_HEADER, 24, 4};
constexpr Field kIpHeaderLength{NFT_PAYLOAD_NETWORK_HEADER, 0, 1};
constexpr Field kIpLength{NFT_PAYLOAD_NETWORK_HEADER, 2, 2};
constexpr Field kIpFragment{NFT_PAYLOAD_NETWORK_HEADER, 6, 2};
constexpr Field kIpSource{NFT_PAYLOAD_NETWORK_HEADER, 12, 4};
constexpr Field kIpDestination{NFT_PAYLOAD_NETWORK_HEADER, 16, 4};
constexpr Field kDestinationPort{NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2};
constexpr Field kIcmpType{NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1};
constexpr uint8_t kUnreachable = 3;
constexpr Field kTcpFlags{NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1};

// All are keyed by the first address of a /24.
constexpr const char* kLeased = "leased";
// Gives the port of the listener for steered connections. Before Linux 6.5, a map cannot serve as a set.
constexpr const char* kSteered = "steered";
constexpr const char* kDirect = "direct";  // Those that have direct rules.
constexpr uint16_t kDnsPort = 53;
constexpr int kSourceNatPriority = 100;
constexpr int kPriority = -10;  // Just before the host's own filter.

// clang-format off
Rule FromSandbox(std::string_view comment, const nft::Bytes& mac, uint16_t ether_type) {
  const auto ethernet = std::bit_cast<std::array<uint8_t, 2>>(uint16_t{1});  // ARPHRD_ETHER, in host order.
  return Rule(comment)
      .Load(NFT_META_IIFTYPE).Is({ethernet.begin(), ethernet.end()})
      .Load(kEtherSource).Is(mac)
      .Load(kEtherType).Is(Be16(ether_type));
}

auto RunRules(const Wiring& wiring) {
  const Mac sandbox_mac = MacFor(wiring.subnet.Sandbox());
  const nft::Bytes mac(sandbox_mac.begin(), sandbox_mac.end());
  const nft::Bytes sandbox = Be32(wiring.subnet.Sandbox());
  const nft::Bytes gateway = Be32(wiring.subnet.Gateway());
  const auto to = [&](std::string_view comment, const Ipv4Range& range, uint8_t protocol) {
    Rule rule = FromSandbox(comment, mac, ETH_P_IP)
        .Load(kIpHeaderLength).Mask({0x0f}).Is({5})
        .Load(kIpFragment).Mask(Be16(0x3fff)).Is(Be16(0))
        .Load(kIpLength).Is(Be16(protocol == IPPROTO_TCP ? 40 : 28), NFT_CMP_GTE)
        .Load(kIpSource).Is(sandbox)
        .Load(kIpDestination);
    return Rule(std::move(rule).Mask(Be32(range.Mask())).Is(Be32(range.first)).Load(NFT_META_L4PROTO).Is({protocol}));
  };
  const auto to_port = [&](std::string_view comment, const Ipv4Range& range, uint8_t protocol, uint16_t port) {
    return Rule(to(comment, range, protocol).Load(kDestinationPort).Is(Be16(port)).Accept());
  };

  const Ipv4Range own{wiring.subnet.Gateway(), 32};
  std::vector<Rule> rules;
  rules.push_back(to_port("the gateway's port", own, IPPROTO_TCP, wiring.http_port));
  rules.push_back(to("an address that stands for a name", wiring.subnet.Steered(), IPPROTO_TCP).Accept());
  rules.push_back(to_port("the resolver, once the eBPF filter has changed its port", own, IPPROTO_UDP, wiring.dns_port));
  rules.push_back(to_port("the resolver", own, IPPROTO_TCP, kDnsPort));
  for (const DirectRule& rule : wiring.direct) {
    for (const uint16_t port : rule.ports) {
      rules.push_back(to_port("a direct rule", rule.range, rule.udp ? IPPROTO_UDP : IPPROTO_TCP, port));
    }
  }
  rules.push_back(
      FromSandbox("ARP for the gateway", mac, ETH_P_ARP)
          .Load(kArpProtocol).Is(Be16(ETH_P_IP))
          .Load(kArpHardwareSize).Is({ETH_ALEN})
          .Load(kArpProtocolSize).Is({sizeof(Ipv4)})
          .Load(kArpSenderMac).Is(mac)
          .Load(kArpSender).Is(sandbox)
          .Load(kArpTarget).Is(gateway)
          .Accept());
  rules.push_back(Rule("anything else").Drop());
  return rules;
}

Rule SubnetOf(Field address, Rule rule) {
  return std::move(rule)
      .Load(NFT_META_NFPROTO).Is({NFPROTO_IPV4})
      .Load(address).Mask(Be32(Subnet{}.Range().Mask()));
}

Rule FromRun(std::string_view comment) { return Rule(comment).Load(NFT_META_IIFNAME).Is(nft::Text(kLinkPrefix)); }
Rule ToRun(std::string_view comment) { return Rule(comment).Load(NFT_META_OIFNAME).Is(nft::Text(kLinkPrefix)); }

// Unlike the eBPF filter's steering, this also lets a new connection take over from one in TIME_WAIT.
auto SteeringRules() {
  const auto named = [](std::string_view comment) {
    return Rule(FromRun(comment).Load(NFT_META_NFPROTO).Is({NFPROTO_IPV4}).Load(NFT_META_L4PROTO).Is({IPPROTO_TCP}));
  };
  const auto steer = [](Rule rule) { return Rule(SubnetOf(kIpDestination, std::move(rule)).SteerBy(kSteered).Accept()); };
  const auto refuse = [](Rule rule) { return Rule(SubnetOf(kIpDestination, std::move(rule)).IsIn(kLeased).Drop()); };
  const auto upper_half = [&](std::string_view comment) {
    return Rule(named(comment).Load(kIpDestination).Mask(Be32(0x80)).Is(Be32(0x80)));
  };
  const auto resolver = [&](std::string_view comment) {
    return Rule(named(comment).Load(kDestinationPort).Is(Be16(kDnsPort)));
  };
  return std::array{
      steer(upper_half("a name's address, to the gateway")),
      steer(resolver("the resolver, to the gateway")),
      refuse(upper_half("a name's address, with no gateway")),
      refuse(resolver("the resolver, with no gateway")),
  };
}

auto InputRules() {
  return std::array{
      SubnetOf(kIpDestination, FromRun("a run, to its gateway")).IsIn(kLeased).Accept(),
      FromRun("a link with no lease").Drop(),
      SubnetOf(kIpDestination, Rule("an outsider, to a gateway")).IsIn(kLeased).Drop(),
  };
}

auto OutputRules() {
  return std::array{
      ToRun("a reply to a run")
          .Load(NFT_META_L4PROTO).Is({IPPROTO_TCP})
          .Load(kTcpFlags).Mask({TH_SYN | TH_ACK}).IsNot({TH_SYN})
          .Accept(),
      ToRun("the resolver's answer, from a socket that root made")
          .Load(NFT_META_L4PROTO).Is({IPPROTO_UDP})
          .Load(NFT_META_SKUID).Is(nft::Native(0))
          .Accept(),
      ToRun("an error about a direct rule's packet")
          .Load(NFT_META_L4PROTO).Is({IPPROTO_ICMP})
          .Load(kIcmpType).Is({kUnreachable})
          .Accept(),
      ToRun("an outsider, to a sandbox").Drop(),
  };
}

auto ForwardRules() {
  return std::array{
      FromRun("from run to run").Load(NFT_META_OIFNAME).Is(nft::Text(kLinkPrefix)).Drop(),
      SubnetOf(kIpSource, FromRun("out by a direct rule")).IsIn(kDirect).Accept(),
      SubnetOf(kIpDestination, ToRun("back by a direct rule")).IsIn(kDirect).Accept(),
      FromRun("out of a run").Drop(),
      ToRun("into a run").Drop(),
  };
}

auto DirectForwardRules(const std::set<unsigned>& borrowed) {
  std::vector<Rule> rules;
  rules.push_back(ToRun("a reply to a run").IsEstablished().Accept());
  rules.push_back(ToRun("an outsider, to a sandbox").Drop());
  for (const unsigned link : borrowed) {
    rules.push_back(Rule("this link forwards only for runs").Load(NFT_META_IIF).Is(nft::Native(link)).Drop());
  }
  return rules;
}

// clang-format on

nft::Transaction WithoutTables() {
  nft::Transaction change;
  for (const int family : {NFPROTO_NETDEV, NFPROTO_INET, NFPROTO_IPV4})
    change.DeleteTable(static_cast<uint16_t>(family));
  return change;
}

// Returns the number of rules.
size_t AddRun(nft::Transaction& change, const Wiring& wiring) {
  const auto rules = RunRules(wiring);
  change.AddChain({NFPROTO_NETDEV, wiring.link, NF_NETDEV_INGRESS, kPriority, NF_DROP, wiring.link}, rules);
  change.AddElement(NFPROTO_INET, kLeased, wiring.subnet.first);
  change.AddElement(NFPROTO_INET, kSteered, wiring.subnet.first, wiring.steered_port);
  if (!wiring.direct.empty()) change.AddElement(NFPROTO_INET, kDirect, wiring.subnet.first);
  return rules.size();
}

}  // namespace

void Firewall::Replace(const std::vector<Wiring>& runs, const std::set<unsigned>& borrowed) {
  nft::Transaction change = WithoutTables();
  change.AddTable(NFPROTO_NETDEV);
  change.AddTable(NFPROTO_INET);
  change.AddSet(NFPROTO_INET, kLeased);
  change.AddSet(NFPROTO_INET, kSteered, true);
  change.AddSet(NFPROTO_INET, kDirect);
  change.AddChain({NFPROTO_INET, "steering", NF_INET_PRE_ROUTING, kPriority, NF_ACCEPT}, SteeringRules());
  change.AddChain({NFPROTO_INET, "input", NF_INET_LOCAL_IN, kPriority, NF_ACCEPT}, InputRules());
  change.AddChain({NFPROTO_INET, "output", NF_INET_LOCAL_OUT, kPriority, NF_ACCEPT}, OutputRules());
  change.AddChain({NFPROTO_INET, "forward", NF_INET_FORWARD, kPriority, NF_ACCEPT}, ForwardRules());

  // Only while it is needed, as it makes the kernel track every connection of the host.
  if (std::ranges::any_of(runs, [](const Wiring& wiring) { return !wiring.direct.empty(); })) {
    change.AddTable(NFPROTO_IPV4);
    change.AddChain({NFPROTO_IPV4, "forward", NF_INET_FORWARD, kPriority, NF_ACCEPT},
                    DirectForwardRules(borrowed));
    change.AddChain(
        {NFPROTO_IPV4, "masquerade-runs", NF_INET_POST_ROUTING, kSourceNatPriority, NF_ACCEPT, "", "nat"},
        std::array{FromRun("a direct rule").Masquerade()});
  }
  rules_ = {{"", change.rules()}};
  for (const Wiring& wiring : runs) rules_[wiring.link] = AddRun(change, wiring);
  change.Commit(
      netfilter_,
      "create the nftables tables, which need CONFIG_NF_TABLES_INET, _NETDEV and CONFIG_NFT_TPROXY");
}

void Firewall::Remove() { WithoutTables().Commit(netfilter_, "delete the nftables tables"); }

void Firewall::Admit(const Wiring& wiring) {
  nft::Transaction change;
  rules_[wiring.link] = AddRun(change, wiring);
  change.Commit(netfilter_, "add the run's nftables rules");
}

void Firewall::Forget(const Wiring& wiring) {
  // One at a time, as either may be gone: some kernels delete a chain with its device.
  nft::Transaction chain;
  chain.DeleteChain(NFPROTO_NETDEV, wiring.link);
  chain.TryCommit(netfilter_);
  nft::Transaction element;
  for (const char* set : {kLeased, kSteered}) element.DeleteElement(NFPROTO_INET, set, wiring.subnet.first);
  element.TryCommit(netfilter_);
  rules_.erase(wiring.link);
}

bool Firewall::IsIntact() {
  const uint32_t generation = nft::Generation(netfilter_);
  if (checked_generation_ == generation) return true;
  size_t expected = 0;
  for (const auto& [link, count] : rules_) expected += count;
  if (nft::CountRules(netfilter_) == expected) checked_generation_ = generation;
  return checked_generation_ == generation;
}

}  // namespace cordon::netplane
