#include "netplane/firewall.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

// After netinet/in.h, whose definitions it would repeat.
#include <linux/netfilter.h>

#include "common/error.h"
#include "netplane/nft.h"

namespace cordon::netplane {
namespace {

using nft::Be16;
using nft::Be32;
using nft::Field;
using nft::Rule;

constexpr Field kEtherSource{NFT_PAYLOAD_LL_HEADER, 6, 6};
constexpr Field kEtherType{NFT_PAYLOAD_LL_HEADER, 12,
                           2};  // Shows a VLAN tag even if the kernel has moved it.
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
constexpr Field kTcpFlags{NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1};

constexpr const char* kLeased = "leased";  // The first address of each leased /24.
constexpr int kPriority = -10;             // Just before the host's own filter.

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
  return std::array{
      FromSandbox("the gateway's port", mac, ETH_P_IP)
          .Load(kIpHeaderLength).Mask({0x0f}).Is({5})
          .Load(kIpFragment).Mask(Be16(0x3fff)).Is(Be16(0))
          .Load(kIpLength).Is(Be16(40), NFT_CMP_GTE)
          .Load(kIpSource).Is(sandbox)
          .Load(kIpDestination).Is(gateway)
          .Load(NFT_META_L4PROTO).Is({IPPROTO_TCP})
          .Load(kDestinationPort).Is(Be16(wiring.http_port))
          .Accept(),
      FromSandbox("ARP for the gateway", mac, ETH_P_ARP)
          .Load(kArpProtocol).Is(Be16(ETH_P_IP))
          .Load(kArpHardwareSize).Is({ETH_ALEN})
          .Load(kArpProtocolSize).Is({sizeof(Ipv4)})
          .Load(kArpSenderMac).Is(mac)
          .Load(kArpSender).Is(sandbox)
          .Load(kArpTarget).Is(gateway)
          .Accept(),
      Rule("anything else").Drop(),
  };
}

Rule DestinationSubnet(Rule rule) {
  return std::move(rule)
      .Load(NFT_META_NFPROTO).Is({NFPROTO_IPV4})
      .Load(kIpDestination).Mask(Be32(Subnet{}.Range().Mask()));
}

Rule FromRun(std::string_view comment) { return Rule(comment).Load(NFT_META_IIFNAME).Is(nft::Text(kLinkPrefix)); }
Rule ToRun(std::string_view comment) { return Rule(comment).Load(NFT_META_OIFNAME).Is(nft::Text(kLinkPrefix)); }

auto InputRules() {
  return std::array{
      DestinationSubnet(FromRun("a run, to its gateway")).IsIn(kLeased).Accept(),
      FromRun("a link with no lease").Drop(),
      DestinationSubnet(Rule("an outsider, to a gateway")).IsIn(kLeased).Drop(),
  };
}

auto OutputRules() {
  return std::array{
      ToRun("a reply to a run")
          .Load(NFT_META_L4PROTO).Is({IPPROTO_TCP})
          .Load(kTcpFlags).Mask({TH_SYN | TH_ACK}).IsNot({TH_SYN})
          .Accept(),
      ToRun("an outsider, to a sandbox").Drop(),
  };
}

auto ForwardRules() { return std::array{FromRun("out of a run").Drop(), ToRun("into a run").Drop()}; }
// clang-format on

nft::Transaction WithoutTables() {
  nft::Transaction change;
  change.DeleteTable(NFPROTO_NETDEV);
  change.DeleteTable(NFPROTO_INET);
  return change;
}

}  // namespace

Firewall::Firewall() : netfilter_(NETLINK_NETFILTER) {
  nft::Transaction change = WithoutTables();
  change.AddTable(NFPROTO_NETDEV);
  change.AddTable(NFPROTO_INET);
  change.AddAddressSet(NFPROTO_INET, kLeased);
  change.AddChain({NFPROTO_INET, "input", NF_INET_LOCAL_IN, kPriority, NF_ACCEPT}, InputRules());
  change.AddChain({NFPROTO_INET, "output", NF_INET_LOCAL_OUT, kPriority, NF_ACCEPT}, OutputRules());
  change.AddChain({NFPROTO_INET, "forward", NF_INET_FORWARD, kPriority, NF_ACCEPT}, ForwardRules());
  change.Commit(netfilter_, "create the nftables tables, which need CONFIG_NF_TABLES_INET and _NETDEV");
}

Firewall::~Firewall() {
  BestEffort([this] { WithoutTables().Commit(netfilter_, "delete the nftables tables"); });
}

void Firewall::Admit(const Wiring& wiring) {
  nft::Transaction change;
  change.AddChain({NFPROTO_NETDEV, wiring.link, NF_NETDEV_INGRESS, kPriority, NF_DROP, wiring.link},
                  RunRules(wiring));
  change.AddElement(NFPROTO_INET, kLeased, wiring.subnet.first);
  change.Commit(netfilter_, "add the run's nftables rules (if the ruleset was flushed, restart the daemons)");
}

void Firewall::Forget(const Wiring& wiring) {
  // One at a time, as either may be gone: some kernels delete a chain with its device.
  nft::Transaction chain;
  chain.DeleteChain(NFPROTO_NETDEV, wiring.link);
  chain.TryCommit(netfilter_);
  nft::Transaction element;
  element.DeleteElement(NFPROTO_INET, kLeased, wiring.subnet.first);
  element.TryCommit(netfilter_);
}

}  // namespace cordon::netplane
