#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/workspace/git_guard.h"
#include "client/workspace/secret_search.h"
#include "common/base/owned.h"

namespace cordon::client {

// For a folder that a run changes in place: makes read-only what the user's tools would run, and afterwards
// sets aside whatever of that kind has appeared.
class Guards : Immovable {
 public:
  Guards(const Environment& environment, const fs::path& top, std::vector<std::string> globs,
         fs::path own_checkout);

  // Before the run, as a walk passes through the folder. They add to `covers`.
  void Visit(int folder, const std::string& path, const std::vector<FolderEntry>& entries, Covers& covers);
  void Guard(const fs::path& host_path, Covers& covers);

  // After the run. It adds a line to `notices` for each thing that it does.
  void Sweep(std::vector<std::string>& notices);

 private:
  using Place = std::pair<ino_t, std::string>;  // A folder, wherever it is moved, and a name in it.

  static Place PlaceOf(int folder, const FolderEntry& entry);
  bool IsInRepository(std::string path) const;
  bool LeadsElsewhere(int folder, const std::string& path, const FolderEntry& entry) const;
  std::optional<size_t> FoldersToPin(int folder, const std::string& path, const FolderEntry& entry) const;
  void VisitGitDir(int folder, const std::string& path, Covers& covers);
  void SweepFolder(int folder, const std::string& path, std::vector<FolderEntry>& entries);
  void SweepGitDir(int folder, const std::string& path);
  void SweepCommands(const std::string& path);
  void SetAside(int folder, const std::string& path, const std::string& name);

  const Environment* environment_;
  Folder top_;
  std::vector<std::string> globs_;
  fs::path own_checkout_;
  int64_t started_ns_;
  std::set<Place> present_at_start_;
  std::map<std::string, std::string> configs_;  // As they were.
  // What a tool would run, and no cover guards: a link, with its target, or a file that is not there.
  std::map<std::string, std::string> uncovered_commands_;
  std::set<std::string> git_dirs_;
  std::map<std::string, GitGuard> repositories_;
  std::vector<std::string> found_repositories_;
  std::vector<std::string> notices_;
};

}  // namespace cordon::client
