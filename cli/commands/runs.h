#pragma once

#include <vector>

#include "common/host/instance.h"

namespace cordon::cli {

// The commands that act on a run, live or ended.

void KillRuns(const Instance& instance, const std::vector<std::string>& runs, std::string_view signal);
// Returns the run's exit status.
int WaitForRun(const Instance& instance, const std::string& run, bool json);
void PrintLog(const Instance& instance, const std::string& run, bool follow);
void RemoveRuns(const Instance& instance, const std::vector<std::string>& runs);
// The caller's own ended runs that are older than `age`.
void PruneRuns(const Instance& instance, const std::string& age);

struct GrantOptions {
  std::string run;
  std::vector<std::string> allow;
  std::vector<std::string> allow_private;
  std::vector<std::string> push;
  std::string budget;
  std::string duration;
  bool once = false;
};

void GrantOrRevoke(const Instance& instance, const GrantOptions& options, bool revoke);

}  // namespace cordon::cli
