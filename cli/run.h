#pragma once

#include "cli/policy_flags.h"
#include "common/instance.h"
#include "common/messages.h"

namespace cordon::cli {

struct RunOptions {
  PolicyOptions policy;
  std::string name;
  std::string report;
  std::vector<std::string> command;
};

// `cordon run`. Returns the exit status.
int RunCommand(const Instance& instance, const RunOptions& options);

// Runs `true` with the default policy and none of the caller's streams.
RunEnded TrialRun(const Instance& instance);

}  // namespace cordon::cli
