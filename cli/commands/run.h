#pragma once

#include "cli/tty/output.h"
#include "client/policy/flags.h"
#include "common/host/instance.h"
#include "common/protocol/messages.h"

namespace cordon::cli {

struct RunOptions {
  PolicyOptions policy;
  std::string name;
  std::string report;
  std::vector<std::string> command;
  bool detach = false;
  bool json = false;
};

// `cordon run`. Returns the exit status.
int RunCommand(const Instance& instance, const RunOptions& options);

}  // namespace cordon::cli
