#pragma once

#include <functional>

#include "common/base/owned.h"
#include "common/protocol/channel.h"
#include "launcher/host/caller.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// The live sandboxes: a folder for each, named by its launcher's pid, which that launcher holds locked. The
// lock goes with the process, so a folder that can be locked is what a crash left.
class Registration : Immovable {
 public:
  // Gives the run its id. Its uids follow from the pid, so it first clears away an earlier holder of that.
  explicit Registration(const Context& context);
  ~Registration();

  const std::string& id() const { return id_; }
  // Where other launchers bring requests for this run.
  int listener() const { return *listener_; }

  // Lists it as a run. `admit` sees the other live runs first if `checks` is set, and may throw.
  void Publish(const RunInfo& info, bool checks,
               const std::function<void(const std::vector<RunInfo>&)>& admit);
  void Withdraw();

 private:
  const Instance* instance_;
  std::string id_;
  fs::path folder_;
  Fd lock_;
  Fd listener_;
};

// Oldest first.
std::vector<RunInfo> LiveRuns(const Instance& instance);
// With those that are booted ahead.
size_t CountSandboxes(const Instance& instance);
// Throws if the caller has no such live run. Another user's is not found, in the same words.
RunInfo FindLiveRun(const Instance& instance, const Caller& caller, const std::string& name);
Channel ConnectToRun(const Instance& instance, const RunInfo& run);

// Removes what dead launchers left. Their processes, mounts and leases went with them.
void SweepDeadRuns(const Instance& instance);

}  // namespace cordon::launcher
