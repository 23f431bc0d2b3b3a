#pragma once

#include <chrono>

#include "common/units.h"

// The bounds on what one agent can make its gateway hold or wait for.
namespace cordon::gateway::limits {

inline constexpr size_t kConnections = 256;
inline constexpr size_t kHeadBytes = 64 * kKiB;
inline constexpr size_t kHeaderFields = 200;
inline constexpr size_t kLlmRequestBytes = 32 * kMiB;  // Anthropic's own limit.
inline constexpr size_t kIdleUpstreams = 16;

// There is no total limit, as a model may stream for an hour. Clients give up after ten silent minutes.
inline constexpr std::chrono::minutes kIdle{11};
inline constexpr std::chrono::seconds kDial{10};
// Shorter than servers keep an idle connection, so that we seldom write to one that is closing.
inline constexpr std::chrono::seconds kUpstreamReuse{30};

}  // namespace cordon::gateway::limits
