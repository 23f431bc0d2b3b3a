#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "common/sys/files.h"
#include "common/sys/process.h"

namespace cordon::client {

// The surroundings of whoever asks for a run. One process may serve many callers, so the library takes these
// from here, and never from the process.
struct Environment {
  std::map<std::string, std::string, std::less<>> variables;
  fs::path folder;             // The current one, absolute. Empty if there is none.
  int tool_errors = kDevNull;  // The stderr of the caller's tools. Not owned.
  bool is_borrowed = false;    // Root acts as this user, so their tools must not get at root's terminal.
  // Takes each line that the caller should see, such as a warning. It may be called on any thread, and the
  // line may hold an agent's text.
  std::function<void(const std::string&)> on_notice;
  // Told how far a long job has come, on any thread but on one at a time. The last call has `done` ==
  // `total`.
  std::function<void(std::string_view job, uint64_t done, uint64_t total)> on_progress;

  // Empty if the variable is not set.
  std::string Get(std::string_view name) const;
  // Makes a path absolute, from the current folder.
  fs::path Absolute(const fs::path& path) const;
  // The same for a path that a person wrote: `~` is expanded, and it starts from `base` if that is given.
  std::string HostPath(std::string_view text, const fs::path& base = {}) const;
  // The caller's own settings for Cordon. Empty if they have no home.
  fs::path ConfigFolder() const;
  void Notify(const std::string& line) const;
};

}  // namespace cordon::client
