#pragma once

#include <atomic>
#include <ctime>
#include <thread>

#include "launcher/host/cgroup.h"

namespace cordon::launcher {

// Holds an in-place workspace to the disk limit. It is the caller's own file system, so no quota can.
//
// Watching the file system's free space is cheap but blames the run for what others write. So that only
// raises the suspicion, and a walk of the workspace decides.
class WorkspaceWatch : Immovable {
 public:
  WorkspaceWatch(int workspace, uint64_t limit, const Cgroup& sandbox);

  bool IsOverLimit() const { return over_limit_; }
  // Clears the setgid bit of each regular file that changed during the run.
  void ClearSetgidFiles() const;

 private:
  void Watch(const std::stop_token& stop);
  uint64_t BytesChanged(const std::stop_token& stop) const;
  uint64_t BytesDeletedButOpen() const;

  int workspace_;
  uint64_t limit_;
  const Cgroup* sandbox_;
  timespec started_{};
  std::atomic<bool> over_limit_ = false;
  std::jthread watcher_;
};

}  // namespace cordon::launcher
