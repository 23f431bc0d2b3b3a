#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/net/address.h"
#include "common/policy/door_table.h"
#include "common/policy/policy.h"
#include "common/policy/refusal.h"
#include "common/policy/rule_index.h"
#include "common/policy/rules.h"

namespace cordon {

// An allow rule or a grant, with its state in a run.
struct LiveRule {
  AllowRule rule;
  size_t position = 0;  // In the order that they were added.
  uint64_t grant = 0;   // The grant's number, or 0 for a rule of the policy.
  uint64_t used = 0;
  bool revoked = false;

  // Whether what the rule has let through may go on. Running out of `uses` does not end that.
  bool IsInForce(int64_t now_ms) const { return !revoked && IsInTime(rule, now_ms); }
};

struct Decision {
  enum class Verdict : uint8_t { kRefuse, kAsk, kAllow };

  Verdict verdict = Verdict::kRefuse;
  RefusalCause refusal;  // For kRefuse.
  // For kAllow, the rule or grant that the access lasts as long as. For kAsk, the rule that asks.
  const LiveRule* rule = nullptr;
  Scope max_scope = Scope::kPublic;
  std::vector<const LiveRule*> secrets;  // The rules whose placeholders may be swapped.
  std::vector<const LiveRule*> counted;  // The rules whose `uses` this counts against.
};

// Decides where a run may connect and what it may request. The gateway enforces these decisions, and `policy
// explain` prints them. Does no I/O and reads no clock.
class RuleEngine {
 public:
  // The policy must outlive the engine.
  explicit RuleEngine(const Policy& policy);

  // Whether any request to the destination could be allowed. Never gives kAsk.
  Decision CheckDestination(const Destination& destination, int64_t now_ms) const;
  // Decides one request, or without one a whole connection.
  Decision Decide(const Destination& destination, const std::optional<RequestLine>& request,
                  int64_t now_ms) const;
  // Whether the gateway must read the requests to the destination.
  bool Intercepts(const Destination& destination, int64_t now_ms) const;
  // Whether a door serves the destination, which then needs no rule.
  bool HasDoor(const Destination& destination) const;
  // The doors that the request belongs to. If there is none, the rules decide it.
  std::vector<DoorTable::Claim> ClaimsOn(const Destination& destination, const RequestLine& request,
                                         int64_t now_ms) const;
  const DoorTable& doors() const { return doors_; }
  // The rules for a host on any port, in force or not.
  std::vector<const LiveRule*> RulesFor(const std::string& host) const;

  void CountUse(const Decision& decision);
  // With the number 0, it is a rule of the policy. Returns its position.
  size_t AddGrant(uint64_t grant, AllowRule rule);
  void AddRepository(const GitPolicy& git) { doors_.AddRepository(git); }
  void RevokeGrant(uint64_t grant);

 private:
  std::vector<const LiveRule*> Usable(const Destination& destination, int64_t now_ms) const;

  DenyList deny_;
  DoorTable doors_;
  std::deque<LiveRule> rules_;
  RuleIndex index_;
};

// Checks an address that a host resolved to. `is_local` says that the address is this
// machine's own, although it may look public.
std::optional<RefusalCause> CheckAddress(const Address& address, uint16_t port, bool is_local,
                                         Scope max_scope, const std::optional<Ipv4Range>& pool,
                                         const DenyList& deny);

Needs NeedsOf(const Destination& destination, const std::optional<RequestLine>& request = std::nullopt);

}  // namespace cordon
