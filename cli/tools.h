#pragma once

#include <vector>

#include "common/units.h"

namespace cordon::cli {

struct ToolOptions {
  std::string folder;   // Empty: the current one.
  std::string purpose;  // For errors: "cannot <purpose>".
  size_t limit = 16 * kMiB;
};

// Runs a program from the caller's PATH, with their environment, and returns its stdout. It keeps stderr, for
// prompts and progress, and leaves stdin alone.
std::string RunAsCaller(const std::string& name, std::vector<std::string> arguments,
                        const ToolOptions& options);

}  // namespace cordon::cli
