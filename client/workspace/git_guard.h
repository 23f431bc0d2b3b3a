#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/host/environment.h"

namespace cordon::client {

// For a git folder that a run changes in place: afterwards, takes out what would make git misreport the
// history or the work tree. That is forged objects, replace refs, and index entries that hide a file or lead
// outside.
class GitGuard {
 public:
  // For a repository that the run made.
  explicit GitGuard(const Environment& environment) : environment_(&environment) {}
  // Notes what the user has of these before the run.
  GitGuard(const Environment& environment, const fs::path& git_dir);

  void Sweep(const fs::path& git_dir, int64_t since_ns, std::vector<std::string>& notices) const;

 private:
  void SweepIndex(const fs::path& git_dir, std::vector<std::string>& notices) const;

  const Environment* environment_;
  std::string replacements_;
  std::string index_;
};

}  // namespace cordon::client
