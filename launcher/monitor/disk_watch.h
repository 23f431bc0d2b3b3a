#pragma once

#include <functional>
#include <optional>

#include "common/base/owned.h"
#include "launcher/host/inspector.h"
#include "launcher/monitor/slot.h"

namespace cordon::launcher {

// Holds an in-place workspace, caches and a kept home to the disk limit together. They are on the caller's
// own file systems, so no quota can.
//
// The kernel's counts of what the sandbox has written, and of how the file system has grown, are cheap but
// take in too much. So they only raise the suspicion, and an inspector's walk decides.
class DiskWatch : Immovable {
 public:
  DiskWatch(const Slot& slot, const std::vector<fs::path>& folders, uint64_t limit);

  bool IsOverLimit() const { return is_over_limit_; }

  void Watch(Poller& poller);
  // While the sandbox's processes can still be asked what they wrote.
  void Sample();
  // Once the sandbox has gone: starts a last walk, if there is cause for one.
  void Finish(bool clears_setgid);
  bool IsWalking() const { return walk_.has_value(); }

 private:
  void StartWalk();
  void CheckWalk();
  uint64_t UsedSpace() const;
  uint64_t WrittenBySandbox() const;
  uint64_t DeletedButOpen() const;

  const Slot* slot_;
  std::vector<Fd> folders_;
  std::map<dev_t, int> file_systems_;  // With one of the folders on each.
  uint64_t limit_;
  int64_t started_ns_;
  uint64_t used_ = 0;
  uint64_t written_;
  uint64_t suspected_ = 0;  // Since the last walk began.
  uint64_t suspected_earlier_ = 0;
  uint64_t allowance_ = 0;  // How much may be suspected before the next.
  Clock::time_point next_sample_;
  Clock::time_point walk_began_ = Clock::now();
  Clock::time_point next_walk_;
  Clock::time_point next_count_;
  Clock::time_point parked_until_;  // However little is suspected.
  std::optional<Inspector> walk_;
  bool clears_setgid_ = false;
  bool is_over_limit_ = false;
};

}  // namespace cordon::launcher
