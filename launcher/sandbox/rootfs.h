#pragma once

#include "common/net/ipv4.h"
#include "common/sys/files.h"

namespace cordon::launcher {

// Fills the empty folder `root` with the host's /usr, read-only, and an /etc that holds what programs need
// and nothing about the host. It mounts, so it needs a mount namespace of its own.
void BuildRootfs(const fs::path& root);

// What Cordon puts into any root, an image's too: the mount points, and the files of /etc that describe the
// sandbox itself.
void BuildSkeleton(const fs::path& root, Ipv4 resolver);

// Leaves those below a scratch folder to the init.
void MakeMountPoint(const fs::path& root, const fs::path& target, bool is_folder);
// Makes the mount point for the workspace, and has /work lead there.
void MakeWorkFolder(const fs::path& root, const fs::path& workspace);

// A /sys that tells the number of processors and nothing else.
void BuildSys(const fs::path& sys, int processors);

}  // namespace cordon::launcher
