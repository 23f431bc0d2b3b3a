#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/changes/review.h"

namespace cordon::client {

struct ApplyOptions {
  std::string branch;  // If set, the work becomes this branch, and no file changes.
  bool with_conflicts = false;
  bool is_dry_run = false;
};

// What an apply did, or would do.
struct ApplyResult {
  bool is_done = false;                          // Not after a dry run, nor if a conflict stopped it.
  std::map<std::string, std::string> files;      // "added", "modified" or "deleted".
  std::map<std::string, std::string> refs;       // Their new values, with HEAD.
  std::map<std::string, std::string> conflicts;  // Why.
  bool changes_git = false;
  std::vector<std::string> notes;
};

// Merges the review into the user's folders: all of it or, on a conflict or a failure, none. It blocks.
ApplyResult Apply(Review& review, const ApplyOptions& options);

}  // namespace cordon::client
