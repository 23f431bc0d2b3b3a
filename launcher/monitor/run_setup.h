#pragma once

#include <optional>

#include "launcher/monitor/checkpoints.h"
#include "launcher/monitor/disk_watch.h"
#include "launcher/monitor/host_space.h"
#include "launcher/monitor/slot.h"
#include "launcher/monitor/submission.h"
#include "launcher/sandbox/shares.h"

namespace cordon::launcher {

// What root does for a run before its command starts, and what comes of that.
struct RunSetup : Immovable {
  // Admits the run, lists it, begins its record, and hands it to the slot's supervisor. If this throws, there
  // is no run.
  RunSetup(const Context& context, Slot& slot, Submission& submission, bool warm);

  // Gives the gateway its policy, and the sandbox its folders. What is to be restored is left to `steps`.
  void Prepare(Slot& slot, Submission& submission);
  // Nothing may write to the run's disk until the capture is done.
  void StartCapture(const Slot& slot, std::optional<ChangeCapture>& capture) const;

  std::optional<uint64_t> disk_under_ceiling;
  LiveRun run;
  fs::path folder;
  Fd record;  // Locked.
  std::optional<ShareMounts> shares;
  std::optional<HostSpace> host_space;
  std::optional<DiskWatch> disk_watch;
  Steps steps;
  std::optional<Checkpoints> checkpoints;
  bool is_complete = false;

 private:
  Inspector StartRestoringChanges(const Slot& slot, Submission& submission);
  void Complete(Slot& slot, const Submission& submission);

  SetUpMounts mounts_;
  std::vector<Fd> restored_views_;
};

}  // namespace cordon::launcher
