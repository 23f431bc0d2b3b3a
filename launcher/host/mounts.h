#pragma once

#include <sys/mount.h>

#include <map>

#include "common/sys/files.h"

// A mount that is not attached anywhere is a descriptor: no other process sees it, and it goes when that
// closes.
namespace cordon::launcher {

inline constexpr uint64_t kInert = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

// An option with an empty value is a flag.
Fd NewMount(const char* type, const std::map<std::string, std::string>& options,
            uint64_t attributes = kInert);
// A copy of what is mounted at and below `fd`, with the same flags and covering mounts.
Fd CloneMount(int fd, std::string_view what);
// The same without what is mounted below it, and with no path cached from earlier lookups.
Fd CloneBareMount(int mount);
// Adds attributes to a whole tree of mounts, and cuts it off from the host's later changes. Returns errno, or
// 0.
int TryRestrictMount(int mount, uint64_t attributes, int user_namespace = -1);

// Runs `step` in another mount namespace. Only for a process with one thread.
void InMountNamespace(int other, const std::function<void()>& step);

// Makes the mount point if need be.
void AttachMount(int mount, const fs::path& target);
void BindReadOnly(const fs::path& source, const fs::path& target);

}  // namespace cordon::launcher
