#pragma once

#include "common/base/owned.h"
#include "common/host/instance.h"

namespace cordon::launcher {

// Where a sandbox's bundle and mounts are put together: a small tmpfs, in a mount namespace that this process
// enters for the purpose. No one else sees it, and the kernel clears it away when the run's processes have
// gone.
class Stage : Immovable {
 public:
  // Where the runtime sees it. The gofer's uid could not reach it under CORDON_DIR.
  static constexpr const char* kInRuntime = "/run";

  explicit Stage(const Instance& instance);

  fs::path operator/(const fs::path& name) const { return path_ / name; }
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace cordon::launcher
