#pragma once

#include <string>
#include <vector>

#include "client/views/tree_view.h"

namespace cordon::client {

// What `apply` does to one path of the user's folder.
struct FileStep {
  std::string path;
  FileState from;
  std::string stamp;  // Of the file that `from` was read from, to notice a later write.
  Version to;
  const Edit* edit = nullptr;  // Set if `to` is the run's version, unmerged.
};

std::string StampOf(const std::optional<struct stat>& status);

struct PathSwap {
  std::string path;
  FileState from;
  FileState to;
};
CORDON_FIELDS(PathSwap, path, from, to)

// What `apply` does to the files of one tree.
//
// Each new file is first written to a slot in a staging folder, on the same file system. It is then exchanged
// with the user's, which stays in the slot. So nothing is overwritten, taking a step back needs no space, and
// the state of any step can be read from the folder itself.
struct TreeSwap {
  std::string path;
  uint64_t inode = 0;
  std::string staging;          // Below the tree.
  std::vector<PathSwap> paths;  // A folder comes before what it holds. The slots are named by these indices.

  static TreeSwap Plan(const std::string& path, const Folder& folder, const std::vector<FileStep>& steps);

  // Each takes the steps that it was planned from.
  void Stage(const std::vector<FileStep>& steps) const;
  void Swap(const std::vector<FileStep>& steps) const;
  void SetTimes(const std::vector<FileStep>& steps) const;

  // The paths that the user has changed since, and Revert would therefore leave.
  std::vector<std::string> ChangedSince() const;
  // Takes back whatever was done. With `touches`, the restored files count as just written.
  void Revert(bool touches) const;

  // Moves the slots out of the user's way, to `store`, and back.
  void StowSlots(const fs::path& store) const;
  void FetchSlots(const fs::path& store) const;
  void RemoveSlots() const;
};
CORDON_FIELDS(TreeSwap, path, inode, staging, paths)

}  // namespace cordon::client
