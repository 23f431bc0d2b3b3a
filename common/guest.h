#pragma once

#include <sys/types.h>

// What the world looks like from inside a sandbox.
namespace cordon::guest {

inline constexpr uid_t kId = 10000;  // The agent's uid and gid.
inline constexpr const char* kUser = "agent";
inline constexpr const char* kHostname = "cordon";
inline constexpr const char* kHome = "/home/agent";
inline constexpr const char* kWork = "/work";
inline constexpr const char* kInit = "/run/cordon/init";
inline constexpr int kChannelFd = 3;  // The init's channel to the launcher.

}  // namespace cordon::guest
