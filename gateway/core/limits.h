#pragma once

#include "common/http/limits.h"

// Limits on the memory that an agent can make its gateway use.
namespace cordon::limits {

inline constexpr size_t kHelloBytes = 32 * kKiB;
inline constexpr size_t kCertificates = 256;  // Cached certificates of intercepted hosts.
inline constexpr size_t kInflatedMessageBytes = 16 * kMiB;

inline constexpr uint32_t kHttp2Streams = 100;  // Of one connection.
// What a peer may send on a stream before the gateway has passed it on. A few busy streams get more.
inline constexpr uint32_t kHttp2Window = 128 * kKiB;
inline constexpr uint32_t kWideHttp2Window = 4 * kMiB;
inline constexpr size_t kWideHttp2Streams = 8;

inline constexpr size_t kLlmRequestBytes = 32 * kMiB;  // Anthropic's own limit.
inline constexpr size_t kLlmEventBytes = 16 * kMiB;    // One streamed event, or a whole unstreamed reply.
// The total size of the requests buffered for inspection. A request that does not fit waits.
inline constexpr size_t kHeldBytes = 96 * kMiB;

inline constexpr size_t kPushRefs = 4096;
// How much of a pack is read to prove that a push is a fast-forward.
inline constexpr size_t kPushCommitBytes = 8 * kMiB;
inline constexpr size_t kFetchRequestBytes = 8 * kMiB;  // What git sends over SSH to negotiate a fetch.
inline constexpr size_t kLfsBatchBytes = kMiB;
inline constexpr size_t kLfsTransfers = 4096;  // The most recent transfers whose links still work.

}  // namespace cordon::limits
