#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/sys/files.h"

namespace cordon {

// Gives the caller every right to a folder of their own, for the moment.
class OpenedUp : Immovable {
 public:
  explicit OpenedUp(int folder);
  ~OpenedUp();

 private:
  int folder_;
  std::optional<mode_t> old_mode_;
};

// A depth-first walk through a tree that someone else may have written. It follows no link.
struct TreeWalk {
  // Takes each folder, its path and its entries; a folder that cannot be listed has none. The walk goes on
  // into the folders that are still among the entries afterwards.
  std::function<void(int folder, const std::string& path, std::vector<FolderEntry>& entries)> visit;
  bool opens_up = false;

  // Each level adds "/NAME" to `path`, and a path longer than PATH_MAX is a failure. A failure spares no
  // other folder: the first is thrown at the end.
  void From(int folder, const std::string& path = "") const;
};

}  // namespace cordon
