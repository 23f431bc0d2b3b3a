#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/protocol/launcher.h"
#include "launcher/host/caller.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// The live sandboxes: a folder for each, named by its monitor's pid, which that monitor holds locked. The
// lock goes with the process, so a folder that can be locked is what a crash left.
class Registration : Immovable {
 public:
  // Gives the run its id.
  explicit Registration(const Context& context);
  ~Registration();

  const std::string& id() const { return id_; }
  // The supervisor's socket, which only root can connect to, and the monitor's, which the run's owner can
  // too.
  Fd TakeControlListener() { return std::move(control_listener_); }
  int kill_listener() const { return *kill_listener_; }

  // Lists it as a run. If there is an `admit`, it sees the other live runs first, and may throw.
  void Publish(const LiveRun& run, const std::function<void(const std::vector<LiveRun>&)>& admit);
  void Withdraw();

 private:
  const Instance* instance_;
  std::string id_;
  fs::path folder_;
  Fd lock_;
  Fd control_listener_;
  Fd kill_listener_;
};

// Oldest first.
std::vector<LiveRun> LiveRuns(const Instance& instance);
// Throws if the caller has no such live run. Another user's is not found, in the same words.
LiveRun FindLiveRun(const Instance& instance, const Caller& caller, const std::string& name);
// No descriptor if the run is ending.
Fd ConnectToControl(const Instance& instance, const LiveRun& run);

Fd ConnectToMonitor(const Instance& instance, const LiveRun& run);

// Ends runs, whether or not their monitors can cooperate. Their sandboxes are dead when it returns.
void StopRuns(const Instance& instance, const std::vector<LiveRun>& runs, const StopRun& reason);

// Removes what dead monitors left. Their processes, mounts and leases went with them.
void SweepDeadRuns(const Instance& instance);

}  // namespace cordon::launcher
