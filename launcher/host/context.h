#pragma once

#include "common/host/host_key.h"
#include "common/host/instance.h"
#include "common/host/requirements.h"
#include "launcher/shared/counters.h"

namespace cordon::launcher {

// What the fork server finds out once, and every process that it forks inherits.
struct Context {
  static constexpr int kCountersFd = 100;  // The memfd of `counters`, which is the same in all of them.

  Instance instance;
  Config config;
  host::Runsc runsc;
  host::Cgroups cgroups;
  fs::path mkfs;
  fs::path programs;  // The folder of Cordon's own.
  HostKey key;
  Counters* counters;
};

// Where each monitor, in its own mount namespace, puts its sandbox together.
inline fs::path StagePath(const Instance& instance) { return fs::canonical(instance.Runtime()) / "stage"; }

}  // namespace cordon::launcher
