#include "server/base/narrowing.h"

#include <algorithm>
#include <set>

#include "client/policy/host_rules.h"
#include "common/net/url.h"
#include "common/policy/rules.h"
#include "server/base/api_error.h"

namespace cordon::server {
namespace {

// Whether every name that `inner` matches is matched by `outer`.
bool Includes(const std::string& outer, const std::string& inner) {
  if (outer == inner) return true;
  if (!inner.starts_with('*')) return MatchesHost(outer, inner);
  return outer.starts_with('*') && inner.ends_with(outer.substr(1));
}

// The policy's rules, cut down to the host. `taken` has the places of those that were copied before.
std::vector<AllowRule> RulesFor(const Policy& policy, const client::HostSpec& asked,
                                std::set<size_t>& taken) {
  std::vector<AllowRule> rules;
  for (size_t i = 0; i < policy.allow.size(); ++i) {
    AllowRule rule = policy.allow[i];
    if (Includes(rule.host, asked.host)) rule.host = asked.host;
    if (asked.port) std::erase_if(rule.ports, [&](uint16_t port) { return port != asked.port; });
    if (!Includes(asked.host, rule.host) || rule.ports.empty()) continue;
    // Each copy would have all the uses.
    if (!taken.insert(i).second && rule.uses) {
      Refuse(403, "this key's rule for {} has a number of uses, so it can be named only once",
             policy.allow[i].host);
    }
    rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace

void Narrowing::ApplyTo(Policy& policy) const {
  if (memory) policy.limits.memory = std::min(policy.limits.memory, *memory);
  if (cpus) policy.limits.cpus = std::min(policy.limits.cpus.value_or(*cpus), *cpus);
  Policy kept;
  std::set<size_t> taken;
  for (const std::string& text : allow) {
    const auto asked = client::HostSpec::Parse(text);
    const auto has_host = [&](const std::string& url) {
      return Includes(asked.host, Url::Parse(url).origin.host);
    };
    const std::vector<AllowRule> rules = RulesFor(policy, asked, taken);
    kept.allow.insert(kept.allow.end(), rules.begin(), rules.end());
    bool is_known = !rules.empty();
    for (const auto& upstream : policy.llm) {
      if (has_host(upstream.second.upstream)) is_known = kept.llm.insert(upstream).first != kept.llm.end();
    }
    if (!is_known) Refuse(403, "this key's policy does not allow {}, and a request can only narrow it", text);
  }
  for (const std::string& text : deny)
    client::SetHost(policy.deny.emplace_back(DenyRule{.origin = "the sandbox's denyOut"}), text);
  if (!is_closed) return;
  policy.allow = std::move(kept.allow);
  policy.llm = std::move(kept.llm);
  policy.git.clear();
  policy.packages.clear();
  policy.direct.clear();
}

}  // namespace cordon::server
