#pragma once

#include <vector>

#include "client/host/environment.h"
#include "common/base/units.h"
#include "common/sys/process.h"

namespace cordon::client {

struct ToolOptions {
  std::string folder;   // Empty: the current one.
  std::string purpose;  // For errors: "cannot <purpose>".
  size_t limit = 16 * kMiB;
  bool quiet = false;  // Its stderr is dropped.
};

// With the caller's environment. Throws if it is not on their PATH.
Program CallersProgram(const Environment& environment, const std::string& name,
                       std::vector<std::string> arguments, std::string_view purpose);

// Runs a program from the caller's PATH, with their environment, and returns its stdout. It keeps stderr, for
// prompts and progress, and leaves stdin alone.
std::string RunAsCaller(const Environment& environment, const std::string& name,
                        std::vector<std::string> arguments, const ToolOptions& options);

}  // namespace cordon::client
