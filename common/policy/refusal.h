#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "common/base/error.h"

namespace cordon {

// X(constant, the name in records and reports, the HTTP status, the manual's description). Programs branch on
// the names, so they never change.
// clang-format off
#define CORDON_REFUSAL_CODES(X) \
  X(kHostNotAllowed, "host_not_allowed", 403, "No rule allows the host and port.") \
  X(kHostDenied, "host_denied", 403, "A deny rule matches the host or its address.") \
  X(kRequestNotAllowed, "request_not_allowed", 403, "No rule for the host allows the method and path.") \
  X(kRuleInactive, "rule_inactive", 403, "The rule or grant is outside its time, used up or revoked.") \
  X(kAskTimedOut, "ask_timed_out", 403, "The rule has `ask`, and nobody granted the request in time.") \
  X(kPrivateAddress, "private_address", 403, "The host has a private address, and its rule lacks `private`.") \
  X(kForbiddenAddress, "forbidden_address", 403, "The address is link-local, reserved or a run's.") \
  X(kInvalidHost, "invalid_host", 403, "The client named no host, or one that is not valid.") \
  X(kHostMismatch, "host_mismatch", 403, "The SNI, the Host header and the connection name different hosts.") \
  X(kRequestOverride, "request_override", 403, "A header or parameter overrides the method, path or host.") \
  X(kInterceptionFailed, "interception_failed", 403, "The rule needs interception, and the client does not speak HTTP or trust the run's CA.") \
  X(kUnreadableConnection, "unreadable_connection", 403, "The TLS hello is malformed, or data came before the answer to CONNECT.") \
  X(kSecretNeedsTls, "secret_needs_tls", 403, "The secret would have been sent unencrypted.") \
  X(kNoSuchRun, "no_such_run", 403, "The caller has no live run with the name in NAME.run.cordon.internal.") \
  X(kUploadLimit, "upload_limit", 403, "The run has reached `limits.upload`.") \
  X(kConnectionLimit, "connection_limit", 429, "The run has reached `limits.connections`.") \
  X(kConnectionRateLimit, "connection_rate_limit", 429, "The run has reached `limits.connections_per_second`.") \
  X(kNoSuchDoor, "no_such_door", 404, "The policy has no such provider, or no repository.") \
  X(kBadToken, "bad_token", 403, "The run's token is wrong or missing.") \
  X(kEndpointNotAllowed, "endpoint_not_allowed", 403, "The gateway does not forward this part of the API.") \
  X(kMalformedRequest, "malformed_request", 400, "The request breaks its protocol, or could be read in two ways.") \
  X(kRequestTooLarge, "request_too_large", 413, "The request is over one of the gateway's size limits.") \
  X(kModelNotAllowed, "model_not_allowed", 403, "The model is not in `models`.") \
  X(kFeatureNotAllowed, "feature_not_allowed", 403, "The hosted tool, field or header is not in `features`.") \
  X(kPriceUnknown, "price_unknown", 403, "There is a budget in dollars, and the model has no price.") \
  X(kBudgetExhausted, "budget_exhausted", 403, "The call does not fit a budget of dollars, tokens or calls.") \
  X(kRequestRateLimit, "request_rate_limit", 429, "The run has reached `requests_per_minute`.") \
  X(kRepositoryNotAllowed, "repository_not_allowed", 403, "The repository is not in `[[git]]`.") \
  X(kPushNotAllowed, "push_not_allowed", 403, "The repository's `push` does not list the ref.") \
  X(kForceNotAllowed, "force_not_allowed", 403, "The push may rewind a ref or move a tag, and `allow_force` is off.") \
  X(kDeleteNotAllowed, "delete_not_allowed", 403, "The push deletes a ref, and `allow_delete` is off.") \
  X(kUnsupportedPush, "unsupported_push", 403, "The push is signed, has options, or asks for no status.") \
  X(kUnknownTransfer, "unknown_transfer", 404, "No LFS batch offered the transfer.") \
  X(kRepositoryMoved, "repository_moved", 502, "The git server answered with a redirect.") \
  X(kCredentialRejected, "credential_rejected", 403, "The server wants a credential, or rejected the one sent.") \
  X(kCredentialUnavailable, "credential_unavailable", 503, "A GitHub App's token could not be minted, or a login could not be renewed.") \
  X(kNotAuthorized, "not_authorized", 403, "The policy allows it, and the engine in `[authorize]` does not.") \
  X(kAuthorizerUnavailable, "authorizer_unavailable", 503, "The engine in `[authorize]` gave no answer, or an unusable one.") \
  X(kUpstreamFailed, "upstream_failed", 502, "The server could not be reached, broke off, or sent an unusable reply.") \
  X(kOther, "other", 403, "In a report, the refusals beyond the first 50 distinct ones.")
// clang-format on

#define CORDON_REFUSAL_CONSTANT(constant, name, status, description) constant,
#define CORDON_REFUSAL_NAME(constant, name, status, description) name,
#define CORDON_REFUSAL_STATUS(constant, name, status, description) status,
enum class RefusalCode : uint8_t { CORDON_REFUSAL_CODES(CORDON_REFUSAL_CONSTANT) };
constexpr auto NamesOf(RefusalCode /*tag*/) { return std::array{CORDON_REFUSAL_CODES(CORDON_REFUSAL_NAME)}; }
constexpr int HttpStatusOf(RefusalCode code) {
  return std::array{CORDON_REFUSAL_CODES(CORDON_REFUSAL_STATUS)}.at(static_cast<size_t>(code));
}
#undef CORDON_REFUSAL_CONSTANT
#undef CORDON_REFUSAL_NAME
#undef CORDON_REFUSAL_STATUS

// What a policy would have to name to allow a refused request, such as a host and a port.
using Needs = std::map<std::string, std::string>;

// Why something is refused.
struct RefusalCause {
  RefusalCode code = RefusalCode::kOther;
  std::string reason;  // For people. Names the deciding rule and what would allow the request.
  Needs needs;
};

}  // namespace cordon
