#pragma once

#include "common/messages.h"
#include "common/owned.h"
#include "launcher/context.h"

// The live runs: a folder for each, which its launcher holds locked. The lock goes with the process, so a
// folder that can be locked is what a crash left.
namespace cordon::launcher {

class Registration : Immovable {
 public:
  // Gives the run its id. Throws if its owner has a live run of that name.
  Registration(const Context& context, RunInfo info);
  ~Registration();

  const RunInfo& info() const { return info_; }
  // Where other launchers bring requests for this run.
  int listener() const { return *listener_; }
  void SetAddress(std::string address);

 private:
  void Save() const;

  RunInfo info_;
  fs::path folder_;
  Fd lock_;
  Fd listener_;
};

// Oldest first.
std::vector<RunInfo> LiveRuns(const Instance& instance);
Fd ConnectToRun(const Instance& instance, const std::string& id);
// Removes what dead launchers left. Their processes, mounts and leases went with them.
void SweepDeadRuns(const Instance& instance);

}  // namespace cordon::launcher
