#include "common/policy/rule_engine.h"

#include <algorithm>
#include <functional>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {
namespace {

using LiveRules = std::vector<const LiveRule*>;

bool Asks(const LiveRule* live) { return live->rule.ask; }
bool IsGrant(const LiveRule* live) { return live->grant != 0; }
bool HasSecret(const LiveRule* live) { return !live->rule.placeholder.empty(); }

Decision Refuse(RefusalCode code, std::string reason, Needs needs = {}) {
  return {.refusal = {code, std::move(reason), std::move(needs)}};
}

Decision RefuseRequest(const AllowRule& rule, const Destination& destination,
                       const std::optional<RequestLine>& request) {
  const std::string asked =
      request ? fmt::format("{} {}", request->method.substr(0, 32), request->path.substr(0, 200))
              : "a connection that is not HTTP";
  return Refuse(RefusalCode::kRequestNotAllowed,
                fmt::format("its rule ({}) does not allow {}; it allows only {} of {}", rule.origin, asked,
                            rule.methods.empty() ? "any method" : Join(rule.methods, ", "),
                            rule.paths.empty() ? "any path" : Join(rule.paths, ", ")),
                NeedsOf(destination, request));
}

bool OverridesMethod(std::string_view query) {
  return std::ranges::any_of(Split(query, '&'), [](std::string_view parameter) {
    return Lowercase(PercentDecoded(parameter)).starts_with("_method=");
  });
}

// `approval` is the grant, if any, that satisfies the rules which ask.
Decision Allow(LiveRules rules, const LiveRule* approval, const Destination& destination) {
  // Prefer a rule that needs no approval.
  std::ranges::stable_partition(rules, std::not_fn(Asks));
  Decision decision{.verdict = Decision::Verdict::kAllow,
                    .rule = Asks(rules.front()) ? approval : rules.front()};
  decision.counted = {decision.rule};
  if (decision.rule->rule.is_private || IsInternal(destination.host)) decision.max_scope = Scope::kPrivate;
  for (const LiveRule* live : rules) {
    if (live->rule.is_private) decision.max_scope = Scope::kPrivate;
    if (HasSecret(live)) decision.secrets.push_back(live);
    if (live != decision.rule && (live == rules.front() || HasSecret(live))) decision.counted.push_back(live);
  }
  return decision;
}

}  // namespace

RuleEngine::RuleEngine(const Policy& policy) : deny_(policy.deny), doors_(policy) {
  for (const AllowRule& rule : policy.allow) AddGrant(0, rule);
}

size_t RuleEngine::AddGrant(uint64_t grant, AllowRule rule) {
  index_.Add(rules_.size(), rule.host, rule.ports);
  rules_.push_back({std::move(rule), rules_.size(), grant});
  return rules_.size() - 1;
}

void RuleEngine::RevokeGrant(uint64_t grant) {
  for (LiveRule& live : rules_) live.revoked = live.revoked || live.grant == grant;
}

void RuleEngine::CountUse(const Decision& decision) {
  for (const LiveRule* live : decision.counted) ++rules_[live->position].used;
}

LiveRules RuleEngine::RulesFor(const std::string& host) const {
  LiveRules rules;
  for (const size_t position : index_.Find({host})) rules.push_back(&rules_[position]);
  return rules;
}

LiveRules RuleEngine::Usable(const Destination& destination, int64_t now_ms) const {
  LiveRules usable;
  for (const size_t position : index_.Find(destination)) {
    const LiveRule& live = rules_[position];
    if (live.IsInForce(now_ms) && (!live.rule.uses || live.used < *live.rule.uses)) usable.push_back(&live);
  }
  return usable;
}

Decision RuleEngine::CheckDestination(const Destination& destination, int64_t now_ms) const {
  if (NormalHost(destination.host).empty())
    return Refuse(RefusalCode::kInvalidHost, "that is not a host's name");
  if (const DenyRule* denial = deny_.Find(destination))
    return Refuse(RefusalCode::kHostDenied, DenialReason(*denial));
  if (const auto usable = Usable(destination, now_ms); !usable.empty())
    return {.verdict = Decision::Verdict::kAllow, .rule = usable.front()};

  const std::string advice = "; allow it with --allow " + AllowArgument(destination);
  const auto inactive = index_.Find(destination);
  if (inactive.empty()) {
    return Refuse(RefusalCode::kHostNotAllowed, "no rule of the policy allows it" + advice,
                  NeedsOf(destination));
  }
  const LiveRule& last = rules_[inactive.back()];
  return Refuse(RefusalCode::kRuleInactive,
                fmt::format("its rule ({}) {}{}", last.rule.origin,
                            last.revoked ? "has ended" : "is out of its time or its uses", advice),
                NeedsOf(destination));
}

bool RuleEngine::Intercepts(const Destination& destination, int64_t now_ms) const {
  LiveRules rules = Usable(destination, now_ms);
  // Where a rule asks, a grant only approves that rule, and does not widen it.
  if (std::ranges::any_of(rules, Asks)) std::erase_if(rules, IsGrant);
  const auto is_narrow = [](const LiveRule* live) { return live->rule.IsNarrow(); };
  const auto follows_redirects = [](const LiveRule* live) { return live->rule.follow_redirects; };
  // A rule that has ended counts too, as the host can still echo its secret.
  const auto has_secret = [this](size_t position) { return HasSecret(&rules_[position]); };
  return std::ranges::any_of(index_.Find(destination), has_secret) ||
         (!rules.empty() && std::ranges::all_of(rules, follows_redirects)) ||
         (!rules.empty() && std::ranges::all_of(rules, is_narrow));
}

bool RuleEngine::HasDoor(const Destination& destination) const {
  return doors_.Has(destination) && !deny_.Find(destination);
}

std::vector<DoorTable::Claim> RuleEngine::ClaimsOn(const Destination& destination, const RequestLine& request,
                                                   int64_t now_ms) const {
  if (!HasDoor(destination)) return {};
  auto claims = doors_.ClaimsOn(destination, request);
  if (!Usable(destination, now_ms).empty())
    std::erase_if(claims, std::mem_fn(&DoorTable::Claim::gives_way_to_rules));
  return claims;
}

Decision RuleEngine::Decide(const Destination& destination, const std::optional<RequestLine>& request,
                            int64_t now_ms) const {
  Decision screened = CheckDestination(destination, now_ms);
  if (screened.verdict == Decision::Verdict::kRefuse) return screened;
  if (request && OverridesMethod(request->query) && Intercepts(destination, now_ms)) {
    return Refuse(RefusalCode::kRequestOverride,
                  "the parameter _method could make the server read it as another request");
  }

  LiveRules rules = Usable(destination, now_ms);
  const auto first_grant = std::ranges::find_if(rules, IsGrant);
  const LiveRule* const approval = first_grant == rules.end() ? nullptr : *first_grant;
  if (std::ranges::any_of(rules, Asks)) std::erase_if(rules, IsGrant);
  std::erase_if(rules, [&](const LiveRule* live) {
    return request ? !Permits(live->rule, request->method, request->path) : live->rule.IsNarrow();
  });
  if (rules.empty()) return RefuseRequest(screened.rule->rule, destination, request);
  if (!approval) {
    if (std::ranges::all_of(rules, Asks)) return {.verdict = Decision::Verdict::kAsk, .rule = rules.back()};
    std::erase_if(rules, Asks);
  }
  return Allow(std::move(rules), approval, destination);
}

std::optional<RefusalCause> CheckAddress(const Address& address, uint16_t port, bool is_local,
                                         Scope max_scope, const std::optional<Ipv4Range>& pool,
                                         const DenyList& deny) {
  const std::string text = address.ToString();
  const Scope scope = ScopeOf(address);
  if (scope == Scope::kForbidden || (pool && AddressRange::Of(*pool).Contains(address.Unwrapped()))) {
    return RefusalCause{
        RefusalCode::kForbiddenAddress,
        fmt::format("its address {} is link-local, reserved or a run's, which no rule can allow", text)};
  }
  if (const DenyRule* rule = deny.Find({text, port}))
    return RefusalCause{RefusalCode::kHostDenied, DenialReason(*rule)};
  if (max_scope == Scope::kPublic && (is_local || scope == Scope::kPrivate)) {
    return RefusalCause{RefusalCode::kPrivateAddress,
                        fmt::format("its address {} is private or this host's; allow that with "
                                    "--allow-private, or private = true in its rule",
                                    text)};
  }
  return std::nullopt;
}

Needs NeedsOf(const Destination& destination, const std::optional<RequestLine>& request) {
  Needs needs = {{"host", destination.host}};
  if (destination.port) needs["port"] = std::to_string(*destination.port);
  if (request) needs.insert({{"method", std::string(request->method)}, {"path", std::string(request->path)}});
  return needs;
}

}  // namespace cordon
