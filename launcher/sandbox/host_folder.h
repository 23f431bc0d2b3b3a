#pragma once

#include <cstdint>

#include "common/sys/fd.h"
#include "launcher/host/caller.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

enum class Writes : uint8_t { kRefused, kAllowed };

// Who shares a folder, from which mount namespace, and with which run.
struct Sharer {
  const Caller* caller;
  int mount_namespace;
  RunIds ids;
};

// Turns a file or folder that the caller opened into a mount for the sandbox.
//
// A descriptor is not permission: anyone can open /etc. So the mount shows the caller's own files as the
// agent's, and everyone else's as belonging to no one in the sandbox, which the kernel lets it read if the
// world may, and never write. For root, the folder's owner stands in for the caller.
Fd MountForRun(const Sharer& sharer, int opened, std::string_view what, Writes writes);
// The same for the runtime itself, which saves a sandbox there or restores it. It must be the caller's own.
Fd MountForRuntime(const Sharer& sharer, int folder, Writes writes);
// The same for the layers of a base, which are read-only and have one owner.
std::vector<Fd> MountLayersForRun(const Sharer& sharer, const std::vector<int>& layers);

}  // namespace cordon::launcher
