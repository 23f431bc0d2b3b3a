#pragma once

#include "common/sys/files.h"
#include "launcher/sandbox/packaged_files.h"

namespace cordon::launcher {

// What Cordon puts into any root: the mount points, and the files of /etc that describe the sandbox itself.
// Its resolv.conf is left empty.
struct Skeleton {
  uid_t owner = 0;  // Root inside. Programs check that root owns the way to their sockets.
  bool runs_as_root = false;
};

// Makes `root`, with the host's /usr, read-only, and an /etc that holds what programs need and nothing about
// the host. It mounts, so it needs a mount namespace of its own.
void BuildRootfs(const fs::path& root, const Skeleton& skeleton, const PackagedFiles& packaged);
// Makes `layer`, which goes above an image.
void BuildImageLayer(const fs::path& layer, const Skeleton& skeleton);

// Leaves those below a scratch folder to the init.
void MakeMountPoint(const fs::path& root, const fs::path& target, bool is_folder);
// Makes the mount point for the workspace, and has /work lead there.
void MakeWorkFolder(const fs::path& root, const fs::path& workspace);

// A /sys that tells the number of processors and nothing else.
void BuildSys(const fs::path& sys, int processors);

}  // namespace cordon::launcher
