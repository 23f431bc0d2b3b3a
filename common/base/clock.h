#pragma once

#include <chrono>
#include <cstdint>

namespace cordon {

using Clock = std::chrono::steady_clock;
inline constexpr Clock::time_point kNever = Clock::time_point::max();

inline Clock::time_point After(Clock::duration wait) { return Clock::now() + wait; }

// The time of day, in milliseconds since the epoch.
inline int64_t NowMs() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

}  // namespace cordon
