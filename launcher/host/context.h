#pragma once

#include <atomic>

#include "common/host/instance.h"
#include "common/host/requirements.h"
#include "common/stored/record.h"

namespace cordon::launcher {

// Since the fork server started. Every launcher adds to them, in memory that they share.
struct Counters {
  using Counter = std::atomic<uint64_t>;

  Counter warm_starts, cold_starts, failed_runs, refusals, alarms, llm_calls, tokens, micro_dollars;
};

// What the fork server finds out once, and every run inherits.
struct Context {
  Instance instance;
  Config config;
  host::Runsc runsc;
  host::Cgroups cgroups;
  fs::path mkfs;
  fs::path gateway;
  fs::path init;
  HostKey key;
  Counters* counters;
};

}  // namespace cordon::launcher
