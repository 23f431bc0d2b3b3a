#pragma once

#include <chrono>

#include "common/base/units.h"

// The bounds on every HTTP connection.
namespace cordon::limits {

inline constexpr size_t kHeadBytes = 64 * kKiB;
inline constexpr size_t kHeaderFields = 200;
inline constexpr size_t kDrainedBytes = 64 * kMiB;  // Of a request that has been answered.
inline constexpr size_t kIdleUpstreams = 16;

// There is no total limit, as a model may stream for an hour. Clients give up after ten silent minutes.
inline constexpr std::chrono::minutes kIdle{11};
inline constexpr std::chrono::seconds kDial{10};
// Shorter than servers keep an idle connection, so that we seldom write to one that is closing.
inline constexpr std::chrono::seconds kUpstreamReuse{30};

}  // namespace cordon::limits
