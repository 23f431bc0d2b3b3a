#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/describe.h"

namespace cordon {

// A folder of unchanging copies, in the form of an overlayfs layer. A stack of them is a run's base.
struct Layer {
  // The copies lie in this subfolder.
  static constexpr const char* kTop = "tree";
  static constexpr size_t kMaxDepth = 8;

  std::string path;
  uint64_t bytes = 0;
};
CORDON_FIELDS(Layer, path, bytes)

// A host folder as a run has it, copy-on-write. The lists hold paths below it.
struct Tree {
  std::string path;
  uint64_t inode = 0;
  bool is_repository = false;  // It is the git folder of a linked worktree or a submodule.
  // The newest first. A run of release 0.1 has none, as it saw the whole folder live.
  std::vector<Layer> layers;
  std::vector<std::string> live;     // Large folders that git ignores. The run sees them without a copy.
  std::vector<std::string> masked;   // The run does not see these as they are, so it cannot change them.
  std::vector<std::string> protect;  // The globs of --protect.
};
CORDON_FIELDS(Tree, path, inode, is_repository, layers, live, masked, protect)

}  // namespace cordon
