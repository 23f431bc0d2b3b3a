#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "common/base/owned.h"
#include "common/protocol/init.h"
#include "init/saved_system.h"

namespace cordon::init {

// The root file system of a run with --root: an overlay of gVisor's own, over the read-only one. That dies
// with the sandbox, so it is saved as it changes, for as long as the init lives.
class WritableRoot : Immovable {
 public:
  // Makes it the sandbox's root, with what an earlier run saved, and with the folders in place.
  explicit WritableRoot(std::vector<Placement> placements);

  void Save(SavedSystem::Compare compare = SavedSystem::Compare::kTimes);
  // Nothing is saved while the lock is held.
  std::unique_lock<std::mutex> StopSaving() { return std::unique_lock(saving_); }
  // When the run's own command has exited.
  void SaveFinally();

 private:
  [[noreturn]] void KeepSaving();

  std::mutex saving_;
  std::optional<SavedSystem> saved_;
};

}  // namespace cordon::init
