#include "client/authoring/review.h"

#include <algorithm>
#include <set>

#include "client/policy/host_rules.h"
#include "client/policy/upstreams.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/rule_engine.h"
#include "common/sys/fd.h"

namespace cordon::client {
namespace {

bool IsRestricted(const AllowRule& rule) {
  return rule.IsNarrow() || rule.ask || rule.uses || rule.from_ms || rule.until_ms;
}

// The rules that allow everything on their hosts and ports, unconditionally.
class UnrestrictedRules {
 public:
  explicit UnrestrictedRules(const std::vector<AllowRule>& rules) : rules_(&rules), ports_(rules.size()) {
    for (size_t position = 0; position < rules.size(); ++position) {
      const AllowRule& rule = rules[position];
      if (IsRestricted(rule)) continue;
      index_.Add(position, rule.host, rule.ports);
      ports_[position] = {rule.ports.begin(), rule.ports.end()};
    }
  }

  // One that allows all that `rule` does, or null.
  const AllowRule* FindWider(const AllowRule& rule) const {
    // Only the rules that have the rarest of its ports need a look.
    const auto rules_with = [&](uint16_t port) {
      size_t count = 0;
      for (const auto* positions : index_.Candidates({rule.host, port})) count += positions->size();
      return count;
    };
    for (const auto* positions :
         index_.Candidates({rule.host, std::ranges::min(rule.ports, {}, rules_with)})) {
      for (const size_t position : *positions) {
        if (std::ranges::all_of(rule.ports, [&](uint16_t port) { return ports_[position].contains(port); }))
          return &(*rules_)[position];
      }
    }
    return nullptr;
  }

 private:
  const std::vector<AllowRule>* rules_;
  std::vector<std::set<uint16_t>> ports_;
  RuleIndex index_;
};

std::optional<std::string> WarningFor(const AllowRule& rule, const DenyList& deny,
                                      const UnrestrictedRules& unrestricted) {
  const auto usual = Split("GET HEAD POST PUT PATCH DELETE OPTIONS", ' ');
  for (const std::string& method : rule.methods) {
    const auto typo = std::ranges::find_if(usual, [&](std::string_view known) {
      return known != method && std::ranges::is_permutation(known, method);
    });
    if (typo != usual.end())
      return fmt::format("the method {} can never match; did you mean {}?", method, *typo);
  }
  if (!rule.secret && rule.header != AllowRule().header) return "`header` does nothing without a `secret`";
  if (!rule.secret && rule.scheme) return "`scheme` does nothing without a `secret`";
  const auto denial = [&](uint16_t port) { return deny.Find({rule.host, port}); };
  if (std::ranges::all_of(rule.ports, denial)) {
    return fmt::format("the rule for {} can never match: {}", rule.host,
                       DenialReason(*denial(rule.ports.front())));
  }
  if (rule.until_ms && *rule.until_ms < NowMs())
    return fmt::format("the rule for {} can never match: its time is past", rule.host);
  if (const AllowRule* wider = IsRestricted(rule) ? unrestricted.FindWider(rule) : nullptr) {
    return fmt::format("the limits on {} do nothing: rules add up, and {} ({}) allows all of it", rule.host,
                       wider->host, wider->origin);
  }
  return std::nullopt;
}

// What the gateway will check once it has resolved the name.
std::string AddressCondition(const Policy& policy, Scope max_scope) {
  std::vector<std::string> ranges;
  for (const DenyRule& denial : policy.deny) {
    if (AddressRange::Parse(denial.host)) ranges.push_back(denial.host);
  }
  return fmt::format("{}{}", max_scope == Scope::kPublic ? ", if its address is public" : "",
                     ranges.empty() ? "" : ", unless it resolves into " + FirstFew(ranges, 5));
}

// How the policy lets the destination be reached without an [[allow]], if it does.
std::optional<std::string> AllowedElsewhere(const Policy& policy, const Destination& destination,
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
  return std::nullopt;
}

std::pair<bool, std::string> ExplainDoor(const Policy& policy, const DoorTable::Claim& claim,
                                         std::string_view method) {
  if (claim.door != kGitDoor) {
    const LlmPolicy& llm = policy.llm.at(claim.door);
    const auto passes = [&](std::string_view with) {
      const auto match = llm::MatchRoute(ProviderOf(claim.door, llm), llm, with, claim.path);
      return match && match->route->use != llm::Use::kUnwanted;
    };
    // People ask about a URL without saying that it takes a POST.
    if (claim.path != "/" && !passes(method) && (method != "GET" || !passes("POST"))) {
      return {
          false,
          fmt::format("refused: [llm.{}] passes only calls to a model, token counts and the list of models",
                      claim.door)};
    }
    return {true, fmt::format("judged and metered by [llm.{}], whatever an [[allow]] says", claim.door)};
  }
  const std::string name = NormalRepositoryName(claim.path.substr(1, GitActionStart(claim.path) - 1));
  for (const GitPolicy& git : policy.git) {
    if (RepositoryName(git.url) == name)
      return {true, fmt::format("judged by the [[git]] for {}, whatever an [[allow]] says", git.url)};
  }
  return {false,
          "refused: the repository is not in the policy's [[git]]; allow it with --git https://" + name};
}

}  // namespace

std::vector<std::string> PolicyWarnings(const Policy& policy) {
  const DenyList deny(policy.deny);
  const UnrestrictedRules unrestricted(policy.allow);
  std::vector<std::string> warnings;
  for (const AllowRule& rule : policy.allow) {
    if (const auto warning = WarningFor(rule, deny, unrestricted))
      warnings.push_back(fmt::format("{}: {}", rule.origin, *warning));
  }
  return warnings;
}

std::pair<bool, std::string> ExplainRequest(const Policy& policy, const std::string& method,
                                            std::string_view url) {
  const HostSpec spec = HostSpec::Parse(url.substr(0, url.find_first_of("?#")));
  const UrlParts parts = UrlParts::Split(Trim(url));
  const bool is_plain_http = parts.scheme == "http" || (parts.scheme.empty() && spec.port == 80);
  const Destination destination{spec.host, spec.port.value_or(is_plain_http ? 80 : 443)};
  const std::string path = NormalPath(spec.path.empty() ? "/" : spec.path);
  const int64_t now = NowMs();

  // The gateway sees the request only if it is not encrypted, or is intercepted.
  RuleEngine engine(policy);
  const RequestLine line{method, path, parts.query.substr(parts.query.empty() ? 0 : 1)};
  if (const auto claims = engine.ClaimsOn(destination, line, now); !claims.empty())
    return ExplainDoor(policy, claims.front(), method);
  const bool intercepts = engine.Intercepts(destination, now) || engine.HasDoor(destination);
  std::optional<RequestLine> request;
  if (intercepts || (is_plain_http && !IsInternal(destination.host))) request = line;
  const Decision first = engine.Decide(destination, request, now);
  const bool asks = first.verdict == Decision::Verdict::kAsk;
  if (asks) engine.AddGrant(1, {destination.host, {*destination.port}});
  const Decision decision = asks ? engine.Decide(destination, request, now) : first;

  std::optional<RefusalCause> refusal;
  if (decision.verdict == Decision::Verdict::kRefuse) {
    refusal = decision.refusal;
  } else if (const auto address = Address::Parse(destination.host)) {
    refusal = CheckAddress(*address, *destination.port, false, decision.max_scope, std::nullopt,
                           DenyList(policy.deny));
  }
  if (!refusal) {
    const AllowRule& rule = first.rule->rule;
    return {true, fmt::format("allowed by the rule for {} ({}){}{}{}{}", rule.host, rule.origin,
                              asks ? ", once you grant it" : "", AddressCondition(policy, decision.max_scope),
                              policy.authorize.url().empty() ? "" : ", if [authorize] agrees",
                              intercepts ? "; it is intercepted" : "")};
  }
  const auto elsewhere = refusal->code == RefusalCode::kHostDenied
                             ? std::nullopt
                             : AllowedElsewhere(policy, destination, spec.path);
  return {elsewhere.has_value(), elsewhere.value_or("refused: " + refusal->reason)};
}

}  // namespace cordon::client
