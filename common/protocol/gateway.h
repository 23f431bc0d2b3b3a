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
  std::string run_id;
  std::string run_name;
};
CORDON_FORMAT(GatewaySetup, ("gateway.setup", 1, true), policy, lease, run_id, run_name)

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

// What the gateway presents to a model provider.
struct LlmKey {
  std::string variable;  // Of its kind.
  std::string secret;    // Empty for a server that wants none.
  std::map<std::string, std::string> headers;
  // If set, `secret` is an AWS signing key for this scope alone, in base64:
  // ID/DATE/REGION/SERVICE/aws4_request.
  std::string signing_scope;
  std::optional<int64_t> expires_ms;  // Since the epoch.
  bool is_renewable = false;
};
CORDON_FIELDS(LlmKey, variable, secret, headers, signing_scope, expires_ms, is_renewable)

struct LlmCredential {
  std::string token;  // What the agent holds.
  LlmKey key;
};
CORDON_FIELDS(LlmCredential, token, key)

struct SavedAuthority {
  std::vector<std::string> hosts;
  std::string certificate;
  std::string key;  // Only the run's own programs trust it.
};
CORDON_FIELDS(SavedAuthority, hosts, certificate, key)

// What a run's programs may remember of its gateway.
struct GatewayMemory {
  std::vector<SavedAuthority> authorities;
  std::vector<std::string> names;  // In the order of their stand-in addresses.
};
CORDON_FORMAT(GatewayMemory, ("gateway.memory", 1), authorities, names)

// From the client. Carries a file of tallies, unless the gateway has one. Answered with GatewayMemory.
struct GetGatewayMemory {
  bool resets_connections = false;
};
CORDON_FORMAT(GetGatewayMemory, ("gateway.recall", 1), resets_connections)

// From the client, over a socket pair that no daemon reads. Carries a file of tallies if the run
// `shares_budgets`, and then one for `common_budget` if that is set.
struct GatewaySecrets {
  std::map<std::string, LlmCredential> llm;  // By upstream.
  PriceList prices;
  std::vector<std::string> git;   // For each repository. Empty if it has none, or a GitHub App.
  std::vector<Credential> allow;  // For each rule.
  std::string authorize;
  Route route;
  GatewayMemory memory;
  bool shares_budgets = false;
  std::optional<double> common_budget;  // In dollars, beside the policy's own.
  bool has_share_of_common = false;     // Other hosts draw on it too, so this one keeps to its share.
};
CORDON_FORMAT(GatewaySecrets, ("gateway.secrets", 2, true), llm, prices, git, allow, authorize, route, memory,
              shares_budgets, common_budget, has_share_of_common)

// A gateway makes no socket and looks up no name. It asks the client, so a run reaches no more than its
// caller could. Each of these five is answered with the CallerAnswer of the same number.

struct LookUpHost {
  uint64_t number = 0;
  std::string host;
};
CORDON_FORMAT(LookUpHost, ("gateway.look_up_host", 1), number, host)

struct LookUpRecords {
  uint64_t number = 0;
  std::string name;
  uint16_t type = 0;
};
CORDON_FORMAT(LookUpRecords, ("gateway.look_up_records", 1), number, name, type)

// The answer carries a few TCP sockets, not yet connected.
struct OpenSockets {
  uint64_t number = 0;
  bool ipv6 = false;
};
CORDON_FORMAT(OpenSockets, ("gateway.open_sockets", 1), number, ipv6)

enum class GitService : uint8_t { kUploadPack, kReceivePack, kLfsDownload, kLfsUpload };
constexpr auto NamesOf(GitService /*tag*/) {
  return std::array{"upload_pack", "receive_pack", "lfs_download", "lfs_upload"};
}

// Has the caller's ssh run a service for one of the policy's repositories. The answer carries a socket for
// its input and output, and a file with its errors.
struct StartSsh {
  uint64_t number = 0;
  uint64_t repository = 0;
  GitService service = GitService::kUploadPack;
  bool version_2 = false;  // Of git's protocol.
};
CORDON_FORMAT(StartSsh, ("gateway.start_ssh", 1), number, repository, service, version_2)

// Asks for an upstream's current key, as the last one is about to expire or has been rejected.
struct RenewKey {
  uint64_t number = 0;
  std::string upstream;
};
CORDON_FORMAT(RenewKey, ("gateway.renew_key", 1), number, upstream)

// The most of those five that may be unanswered, and the most ssh processes of a run.
inline constexpr size_t kMaxCallerRequests = 64;
inline constexpr size_t kMaxSshSessions = 32;

struct HostAddress {
  std::string address;
  bool is_local = false;  // It is the caller's own machine, though it may look public.
};
CORDON_FIELDS(HostAddress, address, is_local)

struct CallerAnswer {
  uint64_t number = 0;
  std::vector<HostAddress> addresses;
  std::string records;  // The name server's reply, in base64.
  std::string failure;
  std::optional<LlmKey> key;
};
CORDON_FORMAT(CallerAnswer, ("gateway.caller_answer", 1), number, addresses, records, failure, key)

struct GitTokenRequest {
  uint64_t repository = 0;
};
CORDON_FORMAT(GitTokenRequest, ("gateway.git_token_request", 1), repository)

// From the client: a GitHub App's installation token. The gateway sends it back once it has revoked it. By
// then the client may be dead, so the token comes with the addresses and the sockets that revoking needs.
struct GitToken {
  uint64_t repository = 0;
  std::string secret;
  uint64_t lifetime_ms = 0;
  std::string api;
  std::string failure;                                        // If set, there is no token.
  std::map<std::string, std::vector<HostAddress>> addresses;  // By host.
};
CORDON_FORMAT(GitToken, ("gateway.git_token", 1), repository, secret, lifetime_ms, api, failure, addresses)

// From the client: rules and repositories for the rest of the run. They come with secrets, so they do not
// pass through the supervisor as a Grant does. Answered with GatewayReady, which has a CA for their hosts.
struct WidenPolicy {
  std::string description;
  std::vector<AllowRule> allow;
  std::vector<Credential> credentials;  // For each rule.
  std::vector<GitPolicy> git;
  std::vector<std::string> git_secrets;
  Route route;  // For its registries, if it has any.
};
CORDON_FORMAT(WidenPolicy, ("gateway.widen_policy", 1, true), description, allow, credentials, git,
              git_secrets, route)

// To the supervisor, before that takes effect.
struct PolicyWidened {
  std::string description;
  std::vector<std::string> hosts;
  std::vector<std::string> repositories;
};
CORDON_FORMAT(PolicyWidened, ("gateway.policy_widened", 1), description, hosts, repositories)

using ToGateway = std::variant<GatewaySetup, Grant>;
using FromGateway =
    std::variant<Ok, Failure, GatewayReady, Refusal, Access, LlmCall, GitPush, Splice, PolicyWidened>;
using GatewayChannel = Channel<ToGateway, FromGateway>;

using SecretsToGateway = std::variant<GatewaySecrets, CallerAnswer, GitToken, WidenPolicy, GetGatewayMemory>;
using SecretsFromGateway = std::variant<LookUpHost, LookUpRecords, OpenSockets, StartSsh, RenewKey,
                                        GitTokenRequest, GitToken, GatewayReady, GatewayMemory>;
using SecretsChannel = Channel<SecretsToGateway, SecretsFromGateway>;

}  // namespace cordon
