#include "netplane/host_firewall.h"

#include <algorithm>
#include <map>
#include <set>

#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "netplane/nft.h"
#include "netplane/wiring.h"

// After netinet/in.h, whose definitions it would repeat.
#include <linux/netfilter.h>

namespace cordon::netplane {
namespace {

// A shell comment, so that the whole line can still be pasted.
constexpr const char* kSaveReminder = " # and add this to the rules that the host loads at boot";

struct HostChain {
  uint32_t family;
  std::string table;
  std::string name;
  std::optional<uint32_t> filtered_hook;
  bool drops_by_default;

  bool IsOfIptables() const {
    return family == NFPROTO_IPV4 && table == "filter" && (name == "INPUT" || name == "FORWARD");
  }
  std::string Accept(std::string_view match) const {
    return ShellWords({"sudo", "nft",
                       fmt::format("insert rule {} {} {} {} \"{}*\" accept",
                                   family == NFPROTO_INET ? "inet" : "ip", table, name, match, kLinkPrefix)});
  }
};

// Those for IPv4 that are not ours.
std::vector<HostChain> HostChains() {
  std::vector<HostChain> chains;
  alignas(nlmsghdr) std::array<char, 64> buffer{};
  const nlmsghdr* request =
      nftnl_nlmsg_build_hdr(buffer.data(), NFT_MSG_GETCHAIN, NFPROTO_UNSPEC, NLM_F_DUMP, 0);
  Netlink(NETLINK_NETFILTER).Exchange(request, "list nftables chains", [&](const nlmsghdr& message) {
    const Owned<nftnl_chain, nftnl_chain_free> chain(nftnl_chain_alloc());
    Check(nftnl_chain_nlmsg_parse(&message, chain.get()), "read an nftables chain");
    const auto text = [&](uint16_t attribute) {
      return std::string(nftnl_chain_get_str(chain.get(), attribute));
    };
    const auto number = [&](uint16_t attribute) { return nftnl_chain_get_u32(chain.get(), attribute); };
    const bool filters =
        nftnl_chain_is_set(chain.get(), NFTNL_CHAIN_HOOKNUM) && text(NFTNL_CHAIN_TYPE) == "filter";
    const uint32_t family = number(NFTNL_CHAIN_FAMILY);
    if ((family != NFPROTO_INET && family != NFPROTO_IPV4) || text(NFTNL_CHAIN_TABLE) == nft::kTable) return;
    chains.push_back({family, text(NFTNL_CHAIN_TABLE), text(NFTNL_CHAIN_NAME),
                      filters ? std::optional(number(NFTNL_CHAIN_HOOKNUM)) : std::nullopt,
                      filters && number(NFTNL_CHAIN_POLICY) == NF_DROP});
  });
  return chains;
}

bool HasChain(const std::vector<HostChain>& chains, std::string_view name) {
  return std::ranges::count(chains, name, &HostChain::name) > 0;
}

struct HostRule {
  bool is_from_runs = false;  // It matches every run's link as the incoming one.
  bool accepts = false;
  std::string jumps_to;
};

HostRule ReadRule(const nftnl_rule& source) {
  HostRule rule;
  bool has_link_name = false;
  const Owned<nftnl_expr_iter, nftnl_expr_iter_destroy> steps(nftnl_expr_iter_create(&source));
  while (const nftnl_expr* step = nftnl_expr_iter_next(steps.get())) {
    const std::string_view kind = nftnl_expr_get_str(step, NFTNL_EXPR_NAME);
    if (kind == "cmp" && has_link_name && nftnl_expr_get_u32(step, NFTNL_EXPR_CMP_OP) == NFT_CMP_EQ) {
      uint32_t size = 0;
      const auto* name = static_cast<const char*>(nftnl_expr_get(step, NFTNL_EXPR_CMP_DATA, &size));
      rule.is_from_runs = std::string_view(name, size) == kLinkPrefix;
    } else if (kind == "immediate" && nftnl_expr_is_set(step, NFTNL_EXPR_IMM_CHAIN)) {
      rule.jumps_to = nftnl_expr_get_str(step, NFTNL_EXPR_IMM_CHAIN);
    } else if (kind == "immediate" && nftnl_expr_is_set(step, NFTNL_EXPR_IMM_VERDICT)) {
      rule.accepts = nftnl_expr_get_u32(step, NFTNL_EXPR_IMM_VERDICT) == NF_ACCEPT;
    }
    has_link_name = kind == "meta" && nftnl_expr_get_u32(step, NFTNL_EXPR_META_KEY) == NFT_META_IIFNAME;
  }
  return rule;
}

// Whether the chain, or one that it leads to, has a rule that accepts what runs send.
bool AcceptsRuns(const HostChain& start) {
  std::map<std::string, std::vector<HostRule>> by_chain;
  alignas(nlmsghdr) std::array<char, 64> buffer{};
  const nlmsghdr* request = nftnl_nlmsg_build_hdr(buffer.data(), NFT_MSG_GETRULE,
                                                  static_cast<uint16_t>(start.family), NLM_F_DUMP, 0);
  Netlink(NETLINK_NETFILTER).Exchange(request, "list nftables rules", [&](const nlmsghdr& message) {
    const Owned<nftnl_rule, nftnl_rule_free> rule(nftnl_rule_alloc());
    // libnftnl may be older than the host's rules. Ours are plain.
    if (nftnl_rule_nlmsg_parse(&message, rule.get()) < 0) return;
    if (nftnl_rule_get_str(rule.get(), NFTNL_RULE_TABLE) == start.table)
      by_chain[nftnl_rule_get_str(rule.get(), NFTNL_RULE_CHAIN)].push_back(ReadRule(*rule));
  });
  for (std::vector<std::string> pending = {start.name}; !pending.empty();) {
    const auto rules = std::exchange(by_chain[pending.back()], {});
    pending.pop_back();
    for (const HostRule& rule : rules) {
      if (rule.is_from_runs && rule.accepts) return true;
      if (!rule.jumps_to.empty()) pending.push_back(rule.jumps_to);
    }
  }
  return false;
}

// Its chains stay when it is disabled, but then nothing drops by default.
bool IsUfwEnabled(const std::vector<HostChain>& chains) {
  return HasChain(chains, "ufw-user-forward") && std::ranges::any_of(chains, [](const HostChain& chain) {
           return chain.IsOfIptables() && chain.name == "INPUT" && chain.drops_by_default;
         });
}

}  // namespace

std::string HostFirewallFix() {
  const auto chains = HostChains();
  const bool has_ufw = HasChain(chains, "ufw-user-input");
  const std::string iptables = has_ufw ? fmt::format("sudo ufw allow in on {}+", kLinkPrefix)
                                       : fmt::format("sudo iptables -I INPUT -i {}+ -j ACCEPT", kLinkPrefix);
  std::set<std::string> fixes;
  bool lasts = true;
  for (const HostChain& chain : chains) {
    if (chain.filtered_hook != NF_INET_LOCAL_IN) continue;
    if (chain.table == "firewalld") {
      // Twice, since a reload would discard the administrator's other runtime settings.
      fixes.insert(
          fmt::format("{0} && {0} --permanent",
                      fmt::format("sudo firewall-cmd --zone=trusted --add-interface={}+", kLinkPrefix)));
    } else {
      fixes.insert(chain.IsOfIptables() ? iptables : chain.Accept("iifname"));
      lasts = lasts && chain.IsOfIptables() && has_ufw;
    }
  }
  // Legacy iptables does not show in nftables.
  if (fixes.empty()) return iptables + kSaveReminder;
  return Join({fixes.begin(), fixes.end()}, " && ") + (lasts ? "" : kSaveReminder);
}

std::string HostForwardingFix() {
  const auto chains = HostChains();
  std::vector<std::string> fixes;
  bool lasts = true;
  for (const HostChain& chain : chains) {
    if (chain.filtered_hook != NF_INET_FORWARD || !chain.drops_by_default || AcceptsRuns(chain)) continue;
    if (chain.IsOfIptables() && IsUfwEnabled(chains)) {
      fixes.push_back(
          fmt::format("sudo ufw route allow in on {}+", kLinkPrefix));  // It accepts replies itself.
      continue;
    }
    lasts = false;
    for (const std::string_view way : {"i", "o"}) {
      const std::string_view own = HasChain(chains, "DOCKER-USER") ? "DOCKER-USER" : "FORWARD";
      fixes.push_back(chain.IsOfIptables()
                          ? fmt::format("sudo iptables -I {} -{} {}+ -j ACCEPT", own, way, kLinkPrefix)
                          : chain.Accept(fmt::format("{}ifname", way)));
    }
  }
  return Join(fixes, " && ") + (lasts ? "" : kSaveReminder);
}

}  // namespace cordon::netplane
