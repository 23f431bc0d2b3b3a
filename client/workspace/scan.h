#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "client/host/async_io.h"
#include "client/workspace/git_files.h"
#include "common/base/owned.h"
#include "common/protocol/launcher.h"
#include "common/sys/tree_walk.h"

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
  // Ends it early. Otherwise the destructor does, and blocks while it waits.
  Task<> Stop();
  // After an in-place run: sets aside whatever has appeared that the host's git would execute, and adds a
  // line for each to `notices`. It blocks.
  void SweepGitFiles(std::vector<std::string>& notices);

 private:
  void Walk(const TreeWalk& walk) const;
  void Search(const std::stop_token& stop);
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
  std::vector<std::string>* sweep_notices_ = nullptr;
  std::exception_ptr failure_;
  Pipe finished_ = MakePipe();
  std::jthread thread_;
};

}  // namespace cordon::client
