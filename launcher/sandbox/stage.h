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

  // The same for every launcher, each in its own mount namespace.
  static fs::path PathFor(const Instance& instance);

  explicit Stage(const Instance& instance);

  fs::path operator/(const fs::path& name) const { return path_ / name; }
  const fs::path& path() const { return path_; }

  // Both show a mount to the sandbox, booted or not, and return the path that its init finds it at. What is
  // the sandbox's own, no one else changes.
  std::string ShowOwn(int mount, const std::string& name) const;
  std::string ShowShared(int mount, const std::string& name) const;
  // Where we have what the init finds at `shown`.
  fs::path Find(const fs::path& shown) const { return path_ / shown.lexically_relative("/run/cordon"); }

  // Throws if anything is mounted below the folder: an overlay would show what that covers.
  static void RefuseMountsBelow(const fs::path& folder, std::string_view what);

 private:
  fs::path path_;
};

}  // namespace cordon::launcher
