#pragma once

#include <set>
#include <thread>

#include "client/workspace/folder_walk.h"
#include "client/workspace/git_files.h"
#include "common/base/owned.h"
#include "common/protocol/messages.h"

namespace cordon::client {

// Searches a workspace, as the caller and on a thread of its own, for what must be hidden or guarded.
class WorkspaceScan : Immovable {
 public:
  WorkspaceScan(const Environment& environment, Workspace workspace, std::optional<LinkedRepository> linked,
                const std::string& policy_file);

  // Readable when it has finished.
  int fd() const { return *finished_.read; }
  // Waits for it, and announces what it hides.
  CoverList Finish();
  // After an in-place run: sets aside whatever has appeared that the host's git would execute.
  void SweepGitFiles();

 private:
  void Search(const FolderWalk& walk) const;
  void Visit(int folder, const std::string& path, const std::vector<FolderEntry>& entries);
  void VisitGitDir(int folder, const std::string& path);
  void Hide(int folder, const std::string& path, const FolderEntry& entry);
  void Strip(int folder, const std::string& path, const std::string& name);
  void Guard(const fs::path& host_path);
  void Pin(std::string_view path);
  void Sweep(int folder, const std::string& path, const std::vector<FolderEntry>& entries);
  void SetAside(int folder, const std::string& path, const std::string& name);
  fs::path HostPathOf(const std::string& path) const;

  const Environment* environment_;
  // Paths are below the workspace, with a leading slash.
  Workspace workspace_;
  std::optional<LinkedRepository> linked_;
  std::map<std::string, Cover> covers_;
  std::vector<std::string> announced_;
  std::map<std::string, std::string> configs_;  // As they were.
  std::set<std::pair<dev_t, ino_t>> guarded_;
  std::vector<fs::path> absent_;  // Those that git would run if they were there.
  std::exception_ptr failure_;
  Pipe finished_ = MakePipe();
  std::jthread thread_;
};

}  // namespace cordon::client
