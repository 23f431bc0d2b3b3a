#pragma once

#include <optional>

#include "common/base/owned.h"
#include "common/sys/poller.h"
#include "launcher/sandbox/scratch.h"

namespace cordon::launcher {

// Keeps a scratch disk within what the host can store. The disk is a sparse file, so a write that it accepts
// could otherwise be lost later, when the kernel finds no room for it. With this, the write itself fails.
class HostSpace : Immovable {
 public:
  // A disk that `keeps_changes` also leaves room for their capture.
  HostSpace(const Scratch& scratch, std::optional<uint64_t> ceiling, bool keeps_changes);

  void Watch(Poller& poller);
  // Gives the host back the space that was held for writes that are under way.
  void Release() { reserve_ = {}; }
  // Whether it was the host's disk that left the run no more room.
  bool WasExhausted() const { return was_exhausted_ || (is_short_ && scratch_->IsFull()); }

 private:
  void Adjust();

  const Scratch* scratch_;
  std::optional<uint64_t> ceiling_;
  uint64_t copies_;
  Fd reserve_;
  bool is_short_ = false;
  bool was_exhausted_ = false;
  Clock::time_point next_check_;
};

}  // namespace cordon::launcher
