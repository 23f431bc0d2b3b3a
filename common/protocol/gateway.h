// To and from a gateway.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/net/route.h"
#include "common/policy/policy.h"
#include "common/protocol/control.h"
#include "common/protocol/events.h"
#include "common/protocol/netplane.h"

namespace cordon {

// From the monitor, which then leaves the channel to the supervisor. Carries the lease's sockets and the
// channel to the client.
struct GatewaySetup {
  Policy policy;
  LeaseGranted lease;
};
CORDON_FORMAT(GatewaySetup, ("gateway.setup", 1, true), policy, lease)

struct GatewayReady {
  std::string authority;
};
CORDON_FORMAT(GatewayReady, ("gateway.ready", 1), authority)

struct Credential {
  std::string token;     // What the agent holds.
  std::string secret;    // What the upstream gets in its place.
  std::string variable;  // Where the agent finds the token.
};
CORDON_FIELDS(Credential, token, secret, variable)

// From the client, over a socket pair that no daemon reads.
struct GatewaySecrets {
  std::map<std::string, Credential> llm;  // By provider.
  std::vector<Price> prices;
  std::string git_token;
  std::vector<std::string> git;   // For each repository. Empty if it has none, or a GitHub App.
  std::vector<Credential> allow;  // For each rule.
  Route route;
};
CORDON_FORMAT(GatewaySecrets, ("gateway.secrets", 1, true), llm, prices, git_token, git, allow, route)

struct GitTokenRequest {
  uint64_t repository = 0;
};
CORDON_FORMAT(GitTokenRequest, ("gateway.git_token_request", 1), repository)

// From the client: a GitHub App's installation token. The gateway sends it back once it has revoked it.
struct GitToken {
  uint64_t repository = 0;
  std::string secret;
  uint64_t lifetime_ms = 0;
  std::string api;
  std::string failure;  // If set, there is no token.
};
CORDON_FORMAT(GitToken, ("gateway.git_token", 1), repository, secret, lifetime_ms, api, failure)

using ToGateway = std::variant<GatewaySetup, Grant>;
using FromGateway = std::variant<Ok, Failure, GatewayReady, Refusal, Access, LlmCall, GitPush, Splice>;
using GatewayChannel = Channel<ToGateway, FromGateway>;

using SecretsToGateway = std::variant<GatewaySecrets, GitToken>;
using SecretsFromGateway = std::variant<GitTokenRequest, GitToken>;
using SecretsChannel = Channel<SecretsToGateway, SecretsFromGateway>;

}  // namespace cordon
