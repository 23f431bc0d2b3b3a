#pragma once

#include <stop_token>

#include "common/base/owned.h"
#include "common/sys/files.h"

namespace cordon::client {

// Gives the caller every right to a folder of their own, for the moment.
class OpenedUp : Immovable {
 public:
  explicit OpenedUp(int folder);
  ~OpenedUp();

 private:
  int folder_;
  std::optional<mode_t> old_mode_;
};

// A walk through a workspace, but not through git's objects.
struct FolderWalk {
  // Takes each folder, its path and what it holds. One that cannot be listed holds nothing.
  std::function<void(int, const std::string&, const std::vector<FolderEntry>&)> visit;
  std::stop_token stop;
  bool opens_up = false;

  // A failure spares no other folder. The first is thrown at the end.
  void From(int folder, const std::string& path) const;
};

bool HasEntry(const std::vector<FolderEntry>& entries, const std::string& name);
bool IsGitDir(const std::vector<FolderEntry>& entries);

}  // namespace cordon::client
