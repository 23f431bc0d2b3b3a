#pragma once

#include "client/session/run.h"

namespace cordon::cli {

struct RunArguments {
  std::vector<client::PolicyLayer> layers;
  std::string name;
  std::string report;
  std::vector<std::string> command;
  bool detach = false;
  bool terminal = false;  // For a detached run. Any other has one if the caller does.
  bool remove = false;
  bool json = false;
  std::optional<client::Resumption> resumes;
  std::optional<client::StoredSnapshot> from;
  client::Restoring restoring = client::Restoring::kFiles;
  client::Inherited inherited;
  std::optional<client::CommonBudget> common_budget;

  // Has the run go on from the memory of `from`. With no command of its own, the saved one is the run's.
  void RestoreMemory();
};

// Holds a run as this process's foreground job, or in the background if it is to detach. Returns the exit
// status. `read` may throw, and the report then says why.
int HoldRun(RunArguments given, const std::function<void(const client::Environment&, RunArguments&)>& read);

}  // namespace cordon::cli
