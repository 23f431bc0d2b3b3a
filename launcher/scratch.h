#pragma once

#include "launcher/context.h"
#include "launcher/ids.h"

namespace cordon::launcher {

// Everything that a run can write, apart from an in-place workspace: a file system of a fixed size, on a
// sparse file with no name. Not a tmpfs, whose files and inodes would count as memory.
class Scratch {
 public:
  Scratch(const Context& context, uint64_t size, const RunIds& ids);

  // It holds the folders work, home, tmp and var-tmp.
  int mount() const { return *mount_; }
  bool IsFull() const;

 private:
  Fd mount_;
};

}  // namespace cordon::launcher
