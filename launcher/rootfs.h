#pragma once

#include "common/files.h"

namespace cordon::launcher {

// Fills the empty folder `root` with the host's /usr, read-only, and an /etc that holds what programs need
// and nothing about the host. It mounts, so it needs a mount namespace of its own.
void BuildRootfs(const fs::path& root, const fs::path& init);

// A /sys that tells the number of processors and nothing else.
void BuildSys(const fs::path& sys, int processors);

}  // namespace cordon::launcher
