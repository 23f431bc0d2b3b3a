// To and from a gateway.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/net/route.h"
#include "common/policy/policy.h"
#include "common/policy/usage.h"
#include "common/protocol/netplane.h"

namespace cordon {

// From the launcher. Carries the lease's sockets and the channel to the CLI.
struct GatewaySetup {
  Policy policy;
  LeaseGranted lease;
};
CORDON_FIELDS(GatewaySetup, policy, lease)

struct GatewayReady {
  std::string authority;
};
CORDON_FIELDS(GatewayReady, authority)

struct Credential {
  std::string token;     // What the agent holds.
  std::string secret;    // What the upstream gets in its place.
  std::string variable;  // Where the agent finds the token.
};
CORDON_FIELDS(Credential, token, secret, variable)

// From the CLI, over a socket pair that no daemon reads.
struct GatewaySecrets {
  std::map<std::string, Credential> llm;  // By provider.
  std::vector<Price> prices;
  std::string git_token;
  std::vector<std::string> git;   // For each repository. Empty if it has none, or a GitHub App.
  std::vector<Credential> allow;  // For each rule.
  Route route;
};
CORDON_FIELDS(GatewaySecrets, llm, prices, git_token, git, allow, route)

struct GitTokenRequest {
  uint64_t repository = 0;
};
CORDON_FIELDS(GitTokenRequest, repository)

// From the CLI: a GitHub App's installation token. The gateway sends it back once it has revoked it.
struct GitToken {
  uint64_t repository = 0;
  std::string secret;
  uint64_t lifetime_ms = 0;
  std::string api;
  std::string failure;  // If set, there is no token.
};
CORDON_FIELDS(GitToken, repository, secret, lifetime_ms, api, failure)

}  // namespace cordon
