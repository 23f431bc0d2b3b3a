#pragma once

#include "common/http/limits.h"

// The bounds on what one agent can make its gateway hold.
namespace cordon::limits {

inline constexpr size_t kHelloBytes = 32 * kKiB;
inline constexpr size_t kCertificates = 256;  // That are kept for intercepted hosts.

inline constexpr size_t kLlmRequestBytes = 32 * kMiB;  // Anthropic's own limit.
inline constexpr size_t kLlmEventBytes = 16 * kMiB;    // Of one streamed event, or a whole plain reply.
// Of all the requests that are held in memory to be judged. One that would pass this waits for room.
inline constexpr size_t kHeldBytes = 96 * kMiB;

inline constexpr size_t kPushRefs = 4096;
// Of a pack's start, read to prove that a push only adds.
inline constexpr size_t kPushCommitBytes = 8 * kMiB;
inline constexpr size_t kLfsBatchBytes = kMiB;
inline constexpr size_t kLfsTransfers = 4096;  // That are offered and not yet forgotten.

}  // namespace cordon::limits
