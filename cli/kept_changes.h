#pragma once

#include <map>
#include <set>

#include "common/changes.h"
#include "common/instance.h"

namespace cordon::cli {

// A run's changes, sorted by what may be done with them.
class KeptChanges {
 public:
  // `paths` narrows them. Throws if the run left none.
  KeptChanges(const Instance& instance, const std::string& run, const std::vector<std::string>& paths);

  const fs::path& workspace() const { return workspace_; }
  const std::vector<Change>& files() const { return files_; }
  // Commits, refs and the index.
  const std::vector<Change>& history() const { return history_; }
  // What the host's git would execute, or be told by what to execute.
  const std::vector<std::string>& withheld() const { return withheld_; }

  Extent ContentOf(const Change& change) const { return {*contents_, change.offset, change.after.size}; }
  std::string LinkTargetOf(const Change& change) const;
  // The folder that holds the path now, reached through no link, and its name there. No descriptor if there
  // is none.
  std::pair<Fd, std::string> Locate(const std::string& path) const;

 private:
  bool WouldGitObey(const Change& change);

  fs::path workspace_;
  Fd top_;
  Fd git_dir_;
  Fd contents_;
  std::set<std::string> present_;  // The paths that the run made or changed.
  std::map<fs::path, std::vector<fs::path>> configured_;
  std::vector<Change> files_;
  std::vector<Change> history_;
  std::vector<std::string> withheld_;
};

// Says which were withheld, if any.
void AnnounceWithheld(const std::vector<std::string>& paths);

}  // namespace cordon::cli
