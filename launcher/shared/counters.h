#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>

#include "common/base/error.h"

namespace cordon::launcher {

// The metrics since the daemon started. Every monitor and supervisor adds to them, in a shared memfd.
struct Counters {
  using Counter = std::atomic<uint64_t>;

  Counter warm_starts, cold_starts, failed_runs, refusals, alarms, llm_calls, tokens, micro_dollars;

  // The mapping lasts as long as the process.
  static Counters& Map(int memfd) {
    void* shared = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (shared == MAP_FAILED) Check(-1, "map the counters");
    return *static_cast<Counters*>(shared);
  }
};

}  // namespace cordon::launcher
