#pragma once

#include "client/runs/exec.h"

namespace cordon::server {

struct Completed {
  std::optional<int> status;  // Unset if its time ran out.
  std::string output;         // Its stdout and stderr together. Past the limit, only the end.
  uint64_t lost_bytes = 0;
};

struct CommandOrder {
  client::ExecOptions exec;
  Fd input;  // A file.
  std::chrono::milliseconds limit = std::chrono::hours(1);
  size_t output_limit = 64 * kKiB;
};

// The words that run a script. Those that are added to them are its $0, $1 and so on.
inline std::vector<std::string> ShellCommand(std::string_view script) {
  return {"sh", "-c", std::string(script)};
}

// Runs a command in a live run, to its end.
Task<Completed> Complete(Instance instance, client::Environment environment, CommandOrder order);

}  // namespace cordon::server
