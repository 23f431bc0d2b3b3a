#pragma once

#include <map>
#include <set>

#include "client/host/environment.h"
#include "common/stored/changes.h"
#include "common/sys/files.h"

namespace cordon::client {

// A run's changes, sorted by what may be done with them.
class KeptChanges {
 public:
  // `fds` are the stored list and contents, or none if the run left no changes. `paths` narrows them. It
  // blocks, as it asks git.
  KeptChanges(const Environment& environment, std::vector<Fd> fds, const std::vector<std::string>& paths);

  const Environment& environment() const { return environment_; }
  const fs::path& workspace() const { return workspace_; }
  const std::vector<Change>& files() const { return files_; }
  // Objects, refs and the index, as the run left them.
  const std::vector<Change>& git_files() const { return git_files_; }
  // The state of a rebase or the like. It is withheld too.
  const std::vector<Change>& rebase_files() const { return rebase_files_; }
  // What the host's git would execute, or be told by what to execute.
  const std::vector<std::string>& withheld() const { return withheld_; }

  Extent ContentOf(const Change& change) const;
  // The same in memory, or a link's target.
  std::string TextOf(const Change& change) const;
  // Makes it a change to a file with this text.
  void SetContent(Change& change, std::string_view text);

  FileState StateOf(const std::string& path) const;
  // Whether no one but the run has changed it.
  bool IsAsFound(const Change& change) const;
  fs::path HostPathOf(const std::string& path) const;
  // The folder that holds the path now, reached through no link, and its name there. No descriptor if there
  // is none.
  std::pair<Fd, std::string> Locate(const std::string& path) const;

 private:
  void Sort(const Change& change);
  bool WouldGitObey(const Change& change);

  Environment environment_;
  fs::path workspace_;
  fs::path git_path_;
  Fd top_;
  Fd git_dir_;
  Fd contents_;
  Fd own_contents_;
  std::set<std::string> rewritten_;  // The paths whose content is there.
  std::set<std::string> present_;    // The paths that the run made or changed.
  std::map<fs::path, std::vector<fs::path>> configured_;
  std::vector<Change> files_;
  std::vector<Change> git_files_;
  std::vector<Change> rebase_files_;
  std::vector<std::string> withheld_;
};

// Opens the folder that a run's changes are to, or says that it has gone.
Fd OpenOrigin(const fs::path& folder, int flags);

// Says which were withheld, if any.
void AnnounceWithheld(const Environment& environment, const std::vector<std::string>& paths);

}  // namespace cordon::client
