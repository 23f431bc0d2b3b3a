#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/http/async.h"
#include "common/http/message.h"
#include "common/policy/rule_engine.h"
#include "gateway/core/services.h"

namespace cordon::gateway {

// Enforces the rule engine's decisions in a live run: waits for approvals, and cuts off access that expires.
// A refusal is thrown as an HttpError.
class AccessControl : Immovable {
 public:
  // `credentials` has one entry for each allow rule of the policy.
  AccessControl(const Executor& executor, const Policy& policy, const std::vector<Credential>& credentials,
                Services& services);

  // Returns a rule that could allow a request to the destination.
  const AllowRule& CheckDestination(const Destination& destination) const;
  bool Intercepts(const Destination& destination) const;
  const RuleEngine& engine() const { return engine_; }
  // For a rule that has a secret.
  const Credential& CredentialOf(const LiveRule& live) const { return credentials_.at(live.position); }
  // Every secret that a rule may have sent to this host, also as it was sent.
  std::vector<std::string> SecretsOf(const std::string& host) const;

  // Admits one request, or a whole connection if `request` is null. Waits for a grant if the rule asks, and
  // then for the authorizer.
  Task<Decision> Admit(const Destination& destination, const Request* request);
  // Runs `work`, and cancels it if the deciding rule expires or is revoked.
  Task<> WhileInForce(const Decision& decision, Task<> work);

  void Add(uint64_t grant, AllowRule rule);
  void Widen(const WidenPolicy& more);
  void Revoke(uint64_t grant);

 private:
  Task<> AwaitChange(int64_t until_ms);
  Task<> AwaitExpiry(const LiveRule& live);

  RuleEngine engine_;
  std::map<size_t, Credential> credentials_;  // By the position of their rule.
  Services* services_;
  Signal changed_;
};

// Unset if `request` is null.
std::optional<RequestLine> RequestLineOf(const Request* request);

}  // namespace cordon::gateway
