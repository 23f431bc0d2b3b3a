#pragma once

#include <map>
#include <string>

#include "common/base/json.h"
#include "common/http/dialer.h"

namespace cordon::gateway {

// Something that the policy has allowed. It holds no secret, query or body.
struct Question {
  std::string kind;    // connection, request, lookup, fetch, push or model_call.
  std::string object;  // For OpenFGA: its type, a colon and its name.
  json::object facts;

  static Question Connection(const std::string& host, uint16_t port);
  static Question ForRequest(const Origin& origin, const Request& request);
};

// Asks the engine in [authorize], if there is one.
class Authorizer : Immovable {
 public:
  Authorizer(const GatewaySetup& setup, const GatewaySecrets& secrets, Network& network);

  bool IsOn() const { return !policy_->url().empty(); }
  // Throws an HttpError unless the engine agrees.
  Task<> Require(Question question);

 private:
  struct Verdict {
    bool allowed = false;
    std::string reason;
    Clock::time_point expiry;
  };

  std::string BodyFor(Question question) const;
  Task<Verdict> Ask(const std::string& body);
  Verdict ReadVerdict(const Reply& reply) const;

  const GatewaySetup* setup_;
  const AuthorizePolicy* policy_;
  Url url_;
  std::string secret_;
  Dialer dialer_;  // Its own, as the engine is outside the run's rules and its upload limit.
  std::map<std::string, Verdict> cache_;
  size_t cached_bytes_ = 0;
};

}  // namespace cordon::gateway
