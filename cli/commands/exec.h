#pragma once

#include "common/host/instance.h"

namespace cordon::cli {

struct ExecOptions {
  std::string run;
  std::vector<std::string> command;
  std::vector<std::string> env;  // K=V, or K to copy the caller's.
  std::string folder;
};

// `cordon exec`. Returns the exit status.
int ExecCommand(const Instance& instance, const ExecOptions& options);

// `cordon cp`. One of the two is RUN:PATH.
void CopyFiles(const Instance& instance, const std::string& source, const std::string& target);

}  // namespace cordon::cli
