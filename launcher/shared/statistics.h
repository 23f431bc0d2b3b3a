#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::launcher {

// From one of the kernel's files of lines such as "oom_kill 3". 0 if it has no such line.
inline uint64_t Statistic(std::string_view file, std::string_view name) {
  for (const auto line : Split(file, '\n')) {
    if (line.starts_with(name) && line.substr(name.size()).starts_with(' '))
      return std::strtoull(std::string(line.substr(name.size())).c_str(), nullptr, 10);
  }
  return 0;
}

// From a memory.stat of either cgroup version, without the cache that the kernel could drop.
inline uint64_t UnreclaimableMemory(std::string_view statistics) {
  return Statistic(statistics, "anon") + Statistic(statistics, "rss") + Statistic(statistics, "shmem");
}

}  // namespace cordon::launcher
