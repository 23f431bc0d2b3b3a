#pragma once

#include "common/base/owned.h"
#include "common/http/async.h"
#include "common/http/message.h"
#include "common/net/address.h"
#include "common/policy/rules.h"
#include "gateway/core/journal.h"

namespace cordon::gateway {

// An allow rule, or a grant, as it stands in a live run.
struct LiveRule {
  AllowRule rule;
  Credential credential;
  uint64_t grant = 0;  // Its number, or 0 for a rule of the policy's.
  uint64_t used = 0;
  bool revoked = false;

  bool IsInForce() const;
};

// Leave for one connection or request.
struct Pass {
  const LiveRule* term;  // The rule or the grant that it lasts as long as.
  Scope nearest = Scope::kPublic;
  std::vector<const LiveRule*> secrets;  // The rules whose placeholders may be swapped.
};

// Decides where the agent may go, by the policy and by what the user grants meanwhile.
class Passes : Immovable {
 public:
  Passes(const Executor& executor, const Policy& policy, const std::vector<Credential>& credentials,
         const Journal& journal);

  // Throws Forbidden unless some rule could let it through. Returns that rule.
  const AllowRule& Screen(const Destination& destination) const;
  // Whether its requests must be read.
  bool Intercepts(const Destination& destination) const;
  // Every secret that this host may know.
  std::vector<std::string> SecretsOf(const std::string& host) const;

  // For a whole connection if `request` is null. Waits for the user if a rule says to ask. Throws Forbidden.
  Task<Pass> Admit(const Destination& destination, const Request* request);
  // Does the work, and cuts it off when the pass lapses.
  Task<> While(const Pass& pass, Task<> work);

  void Add(uint64_t grant, AllowRule rule);
  void Revoke(uint64_t grant);

 private:
  std::vector<LiveRule*> Covering(const Destination& destination) const;
  std::optional<Pass> TryAdmit(const Destination& destination, const Request* request,
                               const AllowRule*& asking);
  // `answer` is the grant, if any, that lets through a rule which asks.
  static Pass Issue(std::vector<LiveRule*> rules, LiveRule* answer, const Destination& destination);
  Task<> AwaitChange(int64_t until_ms);
  Task<> AwaitLapse(const LiveRule& term);

  const std::vector<DenyRule>* deny_;
  const Journal* journal_;
  std::vector<std::unique_ptr<LiveRule>> rules_;
  Signal changed_;
};

Needs NeedsOf(const Destination& destination, const Request* request = nullptr);

}  // namespace cordon::gateway
