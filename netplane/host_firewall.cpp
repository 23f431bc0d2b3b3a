#include "netplane/host_firewall.h"

#include <algorithm>

#include <libnftnl/chain.h>

#include "common/error.h"
#include "common/text.h"
#include "netplane/nft.h"
#include "netplane/wiring.h"

// After netinet/in.h, whose definitions it would repeat.
#include <linux/netfilter.h>

namespace cordon::netplane {
namespace {

std::string IptablesMend() { return fmt::format("sudo iptables -I INPUT -i {}+ -j ACCEPT", kLinkPrefix); }

std::string MendFor(uint32_t family, const std::string& table, const std::string& chain) {
  if (table == "firewalld")
    return fmt::format("sudo firewall-cmd --zone=trusted --add-interface={}+", kLinkPrefix);
  if (family == NFPROTO_IPV4 && table == "filter" && chain == "INPUT") return IptablesMend();
  return ShellWords({"sudo", "nft",
                     fmt::format("insert rule {} {} {} iifname \"{}*\" accept",
                                 family == NFPROTO_INET ? "inet" : "ip", table, chain, kLinkPrefix)});
}

}  // namespace

std::string HostFirewallMend() {
  std::vector<std::string> mends;
  bool has_ufw = false;
  alignas(nlmsghdr) std::array<char, 64> buffer{};
  const nlmsghdr* request =
      nftnl_nlmsg_build_hdr(buffer.data(), NFT_MSG_GETCHAIN, NFPROTO_UNSPEC, NLM_F_DUMP, 0);
  Netlink(NETLINK_NETFILTER).Exchange(request, "list nftables chains", [&](const nlmsghdr& message) {
    const Owned<nftnl_chain, nftnl_chain_free> chain(nftnl_chain_alloc());
    Check(nftnl_chain_nlmsg_parse(&message, chain.get()), "read an nftables chain");
    const auto text = [&](uint16_t attribute) {
      return std::string(nftnl_chain_get_str(chain.get(), attribute));
    };
    const uint32_t family = nftnl_chain_get_u32(chain.get(), NFTNL_CHAIN_FAMILY);
    has_ufw = has_ufw || text(NFTNL_CHAIN_NAME) == "ufw-user-input";

    const bool filters_input = nftnl_chain_is_set(chain.get(), NFTNL_CHAIN_HOOKNUM) &&
                               nftnl_chain_get_u32(chain.get(), NFTNL_CHAIN_HOOKNUM) == NF_INET_LOCAL_IN &&
                               text(NFTNL_CHAIN_TYPE) == "filter";
    if (filters_input && (family == NFPROTO_INET || family == NFPROTO_IPV4) &&
        text(NFTNL_CHAIN_TABLE) != nft::kTable) {
      std::string mend = MendFor(family, text(NFTNL_CHAIN_TABLE), text(NFTNL_CHAIN_NAME));
      if (std::ranges::count(mends, mend) == 0) mends.push_back(std::move(mend));
    }
  });
  if (has_ufw)
    std::ranges::replace(mends, IptablesMend(), fmt::format("sudo ufw allow in on {}+", kLinkPrefix));
  return mends.empty() ? IptablesMend() : Join(mends, " && ");  // Legacy iptables does not show in nftables.
}

}  // namespace cordon::netplane
