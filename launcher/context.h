#pragma once

#include "common/host.h"
#include "common/instance.h"

namespace cordon::launcher {

// What the fork server finds out once, and every run inherits.
struct Context {
  Instance instance;
  host::Runsc runsc;
  host::Cgroups cgroups;
  fs::path mkfs;
  fs::path gateway;
  fs::path init;
};

}  // namespace cordon::launcher
