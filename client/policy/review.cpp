#include "client/policy/review.h"

#include <algorithm>

#include "client/policy/host_rules.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/rules.h"
#include "common/sys/fd.h"

namespace cordon::client {
namespace {

bool IncludesHost(const std::string& wider, const std::string& host) {
  return wider == "*" ? !IsInternal(host) : MatchesHost(wider, host);
}

// Whether `other` lets through everything that `rule` does, and unconditionally.
bool Swallows(const AllowRule& other, const AllowRule& rule) {
  const auto has_port = [&](uint16_t port) { return std::ranges::count(other.ports, port) > 0; };
  const bool is_plain = !other.IsNarrow() && !other.ask && !other.uses && !other.from_ms && !other.until_ms;
  return is_plain && IncludesHost(other.host, rule.host) && std::ranges::all_of(rule.ports, has_port);
}

std::string AddressCondition(const Policy& policy, const AllowRule& rule) {
  std::string condition = rule.is_private || IsInternal(rule.host) ? "" : ", if its address is public";
  for (const DenyRule& denial : policy.deny) {
    if (AddressRange::Parse(denial.host))
      condition += fmt::format(", unless it resolves into {}", denial.host);
  }
  return condition;
}

std::optional<std::string> WarningFor(const Policy& policy, const AllowRule& rule) {
  const auto usual = Split("GET HEAD POST PUT PATCH DELETE OPTIONS", ' ');
  for (const std::string& method : rule.methods) {
    const auto slip = std::ranges::find_if(usual, [&](std::string_view known) {
      return known != method && std::ranges::is_permutation(known, method);
    });
    if (slip != usual.end())
      return fmt::format("the method {} can never match; did you mean {}?", method, *slip);
  }
  if (!rule.secret && rule.header != AllowRule().header) return "`header` does nothing without a `secret`";
  const auto denial = [&](uint16_t port) { return FindDenial(policy.deny, {rule.host, port}); };
  if (std::ranges::all_of(rule.ports, denial)) {
    return fmt::format("the rule for {} can never match: {}", rule.host,
                       DenialReason(*denial(rule.ports.front())));
  }
  if (rule.until_ms && *rule.until_ms < NowMs())
    return fmt::format("the rule for {} can never match: its time is past", rule.host);
  const bool restricts = rule.IsNarrow() || rule.ask || rule.uses || rule.from_ms || rule.until_ms;
  for (const AllowRule& other : policy.allow) {
    if (restricts && Swallows(other, rule)) {
      return fmt::format("the limits on {} do nothing: rules add up, and {} ({}) allows all of it", rule.host,
                         other.host, other.origin);
    }
  }
  return std::nullopt;
}

std::string Allowance(const Policy& policy, const AllowRule& rule) {
  return fmt::format("allowed by the rule for {} ({}){}{}{}", rule.host, rule.origin,
                     rule.ask ? ", once you grant it" : "", AddressCondition(policy, rule),
                     rule.Intercepts() ? "; it is intercepted" : "");
}

// Other than by an [[allow]].
std::optional<std::string> OtherWay(const Policy& policy, const Destination& destination,
                                    const std::string& path) {
  const auto address = Address::Parse(destination.host);
  for (const DirectRule& rule : policy.direct) {
    if (address && AddressRange::Of(rule.range).Contains(*address) &&
        std::ranges::count(rule.ports, *destination.port) > 0)
      return "allowed by the direct rule for " + rule.range.ToString();
  }
  for (const GitPolicy& git : policy.git) {
    if (RepositoryName(git.url) == NormalRepositoryName(destination.host + path))
      return "allowed for git alone, by the [[git]] for " + git.url;
  }
  for (const auto& [name, llm] : policy.llm) {
    if (const Origin upstream = Url::Parse(llm.upstream).origin;
        upstream.host == destination.host && upstream.port == destination.port)
      return fmt::format("allowed only through the gateway's base URL, by [llm.{}]", name);
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> PolicyWarnings(const Policy& policy) {
  std::vector<std::string> warnings;
  for (const AllowRule& rule : policy.allow) {
    if (const auto warning = WarningFor(policy, rule))
      warnings.push_back(fmt::format("{}: {}", rule.origin, *warning));
  }
  return warnings;
}

std::pair<bool, std::string> ExplainRequest(const Policy& policy, const std::string& method,
                                            std::string_view url) {
  const HostSpec spec = HostSpec::Parse(url.substr(0, url.find_first_of("?#")));
  const Destination destination{spec.host,
                                spec.port.value_or(Lowercase(url).starts_with("http://") ? 80 : 443)};
  const std::string path = NormalPath(spec.path.empty() ? "/" : spec.path);
  if (const DenyRule* denial = FindDenial(policy.deny, destination))
    return {false, "refused: " + DenialReason(*denial)};

  std::string why =
      fmt::format("no rule of the policy allows it; allow it with --allow {}", AllowArgument(destination));
  for (const bool asks : {false, true}) {
    for (const AllowRule& rule : policy.allow) {
      if (rule.ask != asks || !Covers(rule, destination)) continue;
      const bool in_time = IsInTime(rule, NowMs());
      why = fmt::format("the rule for {} ({}) {}", rule.host, rule.origin,
                        in_time ? fmt::format("does not allow {} {}", method, path) : "is out of its time");
      if (!in_time || !Permits(rule, method, path)) continue;
      return {true, Allowance(policy, rule)};
    }
  }
  if (const auto door = OtherWay(policy, destination, spec.path)) return {true, *door};
  return {false, "refused: " + why};
}

}  // namespace cordon::client
