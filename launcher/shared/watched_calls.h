#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <seccomp.h>

#include "common/base/text.h"
#include "common/policy/policy.h"

namespace cordon::launcher {

// The names in kWatchedCalls, by their numbers on this architecture.
inline const std::map<uint64_t, std::string_view>& WatchedCalls() {
  static const auto kCalls = [] {
    std::map<uint64_t, std::string_view> calls;
    for (const auto name : Split(kWatchedCalls, ' '))
      calls[seccomp_syscall_resolve_name(std::string(name).c_str())] = name;
    return calls;
  }();
  return kCalls;
}

}  // namespace cordon::launcher
