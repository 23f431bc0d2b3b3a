#pragma once

#include <map>
#include <optional>
#include <vector>

#include "launcher/monitor/run_setup.h"

namespace cordon::launcher {

// Captures a live run's changes for those who wait for them, while the sandbox is frozen.
class LiveCapture : Immovable {
 public:
  // The caller has asked the supervisor to freeze the sandbox, and has it thawed once this is done.
  LiveCapture(const Slot& slot, const RunSetup& setup, std::vector<ClientConnection> reviewers);

  // The supervisor has stopped thawing the sandbox for its own reasons.
  void NoteHeld() { is_held_ = true; }
  void Watch(Poller& poller);
  bool IsDone() const { return reviewers_.empty(); }

 private:
  bool TryToStopAll();
  void Step();

  const Slot* slot_;
  const RunSetup* setup_;
  std::vector<ClientConnection> reviewers_;
  bool is_held_ = false;
  std::map<pid_t, uint64_t> user_ticks_;  // Of each process that went on, when it was first seen.
  Clock::time_point deadline_ = After(kReplyLimit);
  std::optional<ChangeCapture> capture_;
};

}  // namespace cordon::launcher
