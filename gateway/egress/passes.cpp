#include "gateway/egress/passes.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/http/github.h"

namespace cordon::gateway {

Needs NeedsOf(const Destination& destination, const Request* request) {
  Needs needs = {{"host", destination.host}};
  if (destination.port) needs["port"] = std::to_string(*destination.port);
  if (request) needs.insert({{"method", request->method}, {"path", std::string(request->Path())}});
  return needs;
}

bool LiveRule::IsInForce() const { return !revoked && IsInTime(rule); }

Passes::Passes(const Executor& executor, const Policy& policy, const std::vector<Credential>& credentials,
               const Journal& journal)
    : deny_(&policy.deny), journal_(&journal), changed_(executor) {
  for (const AllowRule& rule : policy.allow)
    rules_.push_back(std::make_unique<LiveRule>(rule, credentials.at(rules_.size())));
}

void Passes::Add(uint64_t grant, AllowRule rule) {
  rules_.push_back(std::make_unique<LiveRule>(std::move(rule), Credential(), grant));
  changed_.Notify();
}

void Passes::Revoke(uint64_t grant) {
  for (const auto& live : rules_) live->revoked = live->revoked || live->grant == grant;
  changed_.Notify();
}

// The policy's own come first.
std::vector<LiveRule*> Passes::Covering(const Destination& destination) const {
  std::vector<LiveRule*> covering;
  for (const auto& live : rules_) {
    const bool is_used_up = live->rule.uses && live->used >= *live->rule.uses;
    if (Covers(live->rule, destination) && live->IsInForce() && !is_used_up) covering.push_back(live.get());
  }
  return covering;
}

const AllowRule& Passes::Screen(const Destination& destination) const {
  if (NormalHost(destination.host).empty()) throw Forbidden("that is not a host's name");
  if (const DenyRule* denial = FindDenial(*deny_, destination)) throw Forbidden(DenialReason(*denial));
  if (const auto covering = Covering(destination); !covering.empty()) return covering.front()->rule;
  std::string cause = "no rule of the policy allows it";
  for (const auto& live : rules_) {
    if (Covers(live->rule, destination)) {
      cause = fmt::format("its rule ({}) {}", live->rule.origin,
                          live->revoked ? "has ended" : "is out of its time or its uses");
    }
  }
  throw Forbidden(fmt::format("{}; allow it with --allow {}", cause, AllowArgument(destination)),
                  NeedsOf(destination));
}

bool Passes::Intercepts(const Destination& destination) const {
  auto covering = Covering(destination);
  // Beside a rule that asks, a grant is only the answer.
  if (std::ranges::any_of(covering, [](const LiveRule* live) { return live->rule.ask; }))
    std::erase_if(covering, [](const LiveRule* live) { return live->grant != 0; });
  return std::ranges::any_of(covering,
                             [](const LiveRule* live) { return !live->rule.placeholder.empty(); }) ||
         (!covering.empty() &&
          std::ranges::all_of(covering, [](const LiveRule* live) { return live->rule.IsNarrow(); }));
}

std::vector<std::string> Passes::SecretsOf(const std::string& host) const {
  std::vector<std::string> secrets;
  for (const auto& live : rules_) {
    if (!live->credential.secret.empty() && MatchesHost(live->rule.host, host))
      secrets.push_back(live->credential.secret);
  }
  return secrets;
}

std::optional<Pass> Passes::TryAdmit(const Destination& destination, const Request* request,
                                     const AllowRule*& asking) {
  const AllowRule& nearest = Screen(destination);
  auto rules = Covering(destination);
  const auto grant = std::ranges::find_if(rules, &LiveRule::grant);
  LiveRule* const answer = grant == rules.end() ? nullptr : *grant;
  const bool some_rule_asks = std::ranges::any_of(rules, [](const LiveRule* live) { return live->rule.ask; });
  std::erase_if(rules, [&](const LiveRule* live) {
    if (live->grant != 0) return some_rule_asks;
    const bool permits =
        request ? Permits(live->rule, request->method, request->Path()) : !live->rule.IsNarrow();
    if (permits && live->rule.ask) asking = &live->rule;
    return !permits || (live->rule.ask && !answer);
  });
  if (rules.empty() && asking) return std::nullopt;
  if (rules.empty()) {
    throw Forbidden(fmt::format("its rule ({}) allows only {} of {}", nearest.origin,
                                nearest.methods.empty() ? "any method" : Join(nearest.methods, ", "),
                                nearest.paths.empty() ? "any path" : Join(nearest.paths, ", ")),
                    NeedsOf(destination, request));
  }

  return Issue(std::move(rules), answer, destination);
}

Pass Passes::Issue(std::vector<LiveRule*> rules, LiveRule* answer, const Destination& destination) {
  // The first that needs no one's word, or else the first.
  std::ranges::stable_partition(rules, [](const LiveRule* live) { return !live->rule.ask; });
  LiveRule* const term = rules.front()->rule.ask ? answer : rules.front();
  Pass pass{term};
  for (LiveRule* live : rules) {
    if (live->rule.is_private || IsInternal(destination.host) || (term == answer && answer->rule.is_private))
      pass.nearest = Scope::kPrivate;
    if (!live->rule.placeholder.empty()) pass.secrets.push_back(live);
    if (live != term && (live == rules.front() || !live->rule.placeholder.empty())) ++live->used;
  }
  ++term->used;
  return pass;
}

Task<> Passes::AwaitChange(int64_t until_ms) {
  return Race(changed_.Wait(), Sleep(std::chrono::milliseconds(until_ms - NowMs())));
}

Task<Pass> Passes::Admit(const Destination& destination, const Request* request) {
  for (std::optional<int64_t> deadline;;) {
    const AllowRule* asking = nullptr;
    if (auto pass = TryAdmit(destination, request, asking)) co_return std::move(*pass);
    if (!deadline) {
      deadline = NowMs() + static_cast<int64_t>(asking->ask_timeout_ms);
      Needs asked = NeedsOf(destination, request);
      journal_->Write(Access{"ask", destination.host, destination.port.value_or(0), "",
                             asked["method"].substr(0, 32), asked["path"].substr(0, 1024), asking->origin});
    }
    if (NowMs() >= *deadline) {
      throw Forbidden(fmt::format("its rule ({}) asks, and no one granted it within {}", asking->origin,
                                  FormatDuration(asking->ask_timeout_ms)));
    }
    co_await AwaitChange(*deadline);
  }
}

Task<> Passes::AwaitLapse(const LiveRule& term) {
  while (term.IsInForce()) co_await AwaitChange(term.rule.until_ms.value_or(NowMs() + 86'400'000));
  throw Forbidden(fmt::format("it was cut off, as its rule ({}) has ended", term.rule.origin));
}

Task<> Passes::While(const Pass& pass, Task<> work) {
  if (pass.term->grant == 0 && !pass.term->rule.until_ms) return work;
  return Race(std::move(work), AwaitLapse(*pass.term));
}

}  // namespace cordon::gateway
