#include "gateway/egress/access_control.h"

#include <algorithm>
#include <set>

#include "common/base/units.h"
#include "common/sys/fd.h"
#include "gateway/egress/request.h"

namespace cordon::gateway {

std::optional<RequestLine> RequestLineOf(const Request* request) {
  if (!request) return std::nullopt;
  return RequestLine{request->method, request->Path(), request->Query()};
}

AccessControl::AccessControl(const Executor& executor, const Policy& policy,
                             const std::vector<Credential>& credentials, Services& services)
    : engine_(policy), services_(&services), changed_(executor) {
  for (const Credential& credential : credentials) credentials_.emplace(credentials_.size(), credential);
}

void AccessControl::Widen(const WidenPolicy& more) {
  for (size_t index = 0; index < more.allow.size(); ++index)
    credentials_.emplace(engine_.AddGrant(0, more.allow[index]), more.credentials.at(index));
  for (const GitPolicy& git : more.git) engine_.AddRepository(git);
  changed_.Notify();
}

void AccessControl::Add(uint64_t grant, AllowRule rule) {
  engine_.AddGrant(grant, std::move(rule));
  changed_.Notify();
}

void AccessControl::Revoke(uint64_t grant) {
  engine_.RevokeGrant(grant);
  changed_.Notify();
}

const AllowRule& AccessControl::CheckDestination(const Destination& destination) const {
  const Decision decision = engine_.CheckDestination(destination, NowMs());
  if (decision.verdict == Decision::Verdict::kRefuse) throw HttpError(decision.refusal);
  return decision.rule->rule;
}

bool AccessControl::Intercepts(const Destination& destination) const {
  return engine_.Intercepts(destination, NowMs());
}

std::vector<std::string> AccessControl::SecretsOf(const std::string& host) const {
  std::set<std::string> secrets;
  for (const LiveRule* live : engine_.RulesFor(host)) {
    if (live->grant != 0 || CredentialOf(*live).secret.empty()) continue;
    // A scheme is no secret, and a server may echo the password of a login by itself.
    const std::string& secret = CredentialOf(*live).secret;
    const std::string sent = CredentialValue(live->rule, secret);
    const bool has_own_scheme = sent == secret && std::ranges::count(secret, ' ') == 1 &&
                                secret.size() - secret.find(' ') > kShortestSecret;
    if (!has_own_scheme) secrets.insert(secret);
    if (sent.starts_with("Basic ")) secrets.insert(secret.substr(secret.find(':') + 1));
    secrets.insert(sent.substr(sent.rfind(' ') + 1));
  }
  return {secrets.begin(), secrets.end()};
}

Task<> AccessControl::AwaitChange(int64_t until_ms) {
  return Race(changed_.Wait(), Sleep(std::chrono::milliseconds(until_ms - NowMs())));
}

Task<Decision> AccessControl::Admit(const Destination& destination, const Request* request) {
  const auto line = RequestLineOf(request);
  bool is_authorized = !services_->authorizer.IsOn();
  for (std::optional<int64_t> deadline;;) {
    Decision decision = engine_.Decide(destination, line, NowMs());
    if (decision.verdict == Decision::Verdict::kRefuse) throw HttpError(decision.refusal);
    if (decision.verdict == Decision::Verdict::kAllow && !std::exchange(is_authorized, true)) {
      const Origin origin{.host = destination.host, .port = destination.port.value_or(0)};
      Question question =
          request ? Question::ForRequest(origin, *request) : Question::Connection(origin.host, origin.port);
      co_await services_->authorizer.Require(std::move(question));
      continue;  // The rule may have ended meanwhile.
    }
    if (decision.verdict == Decision::Verdict::kAllow) {
      engine_.CountUse(decision);
      co_return decision;
    }
    const AllowRule& asking = decision.rule->rule;
    if (!deadline) {
      deadline = NowMs() + static_cast<int64_t>(asking.ask_timeout_ms);
      Needs asked = NeedsOf(destination, line);
      services_->journal.Write(Access{"ask", destination.host, destination.port.value_or(0), "",
                                      asked["method"].substr(0, 32), asked["path"].substr(0, 1024),
                                      asking.origin});
    }
    if (NowMs() >= *deadline) {
      throw HttpError(RefusalCode::kAskTimedOut,
                      fmt::format("its rule ({}) asks, and no one granted it within {}", asking.origin,
                                  FormatDuration(asking.ask_timeout_ms)));
    }
    co_await AwaitChange(*deadline);
  }
}

Task<> AccessControl::AwaitExpiry(const LiveRule& live) {
  while (live.IsInForce(NowMs())) co_await AwaitChange(live.rule.until_ms.value_or(NowMs() + 86'400'000));
  throw HttpError(RefusalCode::kRuleInactive,
                  fmt::format("it was cut off, as its rule ({}) has ended", live.rule.origin));
}

Task<> AccessControl::WhileInForce(const Decision& decision, Task<> work) {
  if (decision.rule->grant == 0 && !decision.rule->rule.until_ms) return work;
  return Race(std::move(work), AwaitExpiry(*decision.rule));
}

}  // namespace cordon::gateway
