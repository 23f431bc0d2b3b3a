// Running the caller's own programs, such as git. These calls block.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/base/units.h"
#include "common/sys/process.h"

namespace cordon::client {

struct Tool {
  std::string path;
  std::vector<std::string> arguments;
  std::vector<std::string> variables;
  std::vector<int> descriptors = {kDevNull, kDevNull, kDevNull};  // From 0 up. It inherits no others.
  std::string folder = "/";
  bool has_own_session = false;
};

// A program from the caller's PATH, with their variables, folder and stderr. Throws if there is none.
Tool CallersTool(const Environment& environment, const std::string& name, std::vector<std::string> arguments,
                 std::string_view purpose);

// With posix_spawn, because a process that holds many runs has threads, and much memory to copy.
Process StartTool(const Tool& tool);

struct ToolOptions {
  std::string folder;   // Empty: the caller's.
  std::string purpose;  // For errors: "cannot <purpose>".
  size_t limit = 16 * kMiB;
  bool quiet = false;  // Its stderr is dropped.
  // Unset for a tool that may wait for a person.
  std::optional<std::chrono::seconds> time_limit = std::chrono::minutes(1);
  int input = kDevNull;
};

// Runs one of the caller's tools to its end, and returns its stdout. Throws kToolFailed if it fails, with the
// fact `time_limit` if it has missed that.
std::string RunAsCaller(const Environment& environment, const std::string& name,
                        std::vector<std::string> arguments, const ToolOptions& options);

// Reads to the end, and fails past `limit` bytes. Unset if the deadline comes first.
std::optional<std::string> ReadBefore(Clock::time_point deadline, int fd, std::string_view what,
                                      size_t limit);

}  // namespace cordon::client
