#pragma once

#include <optional>
#include <string>

#include "client/host/async_io.h"
#include "common/host/instance.h"

namespace cordon::client {

// When to stop waiting for a run to end: 30 s after it is due to be killed, unless the launcher says that it
// has ended and its changes are being captured.
class EndDeadline {
 public:
  // That time is learnt from the launcher, unless SetKillTime is told it first.
  EndDeadline(Instance instance, std::string id);

  void SetKillTime(Clock::time_point time);
  void ExpectEndNow();
  // When to call Check, if the run has still not ended.
  Clock::time_point next() const { return next_; }
  // Throws kNoAnswer once the wait should end.
  Task<> Check();

 private:
  bool IsOverdue() const;
  // Returns false if the run should have ended, and nothing shows that it is about to.
  Task<bool> AskLauncher();

  Instance instance_;
  std::string id_;
  std::optional<Clock::time_point> expected_;
  std::optional<Clock::time_point> capture_limit_;
  Clock::time_point next_;
  bool is_ending_ = false;
  bool has_given_up_ = false;
};

}  // namespace cordon::client
