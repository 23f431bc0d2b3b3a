#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/sys/fd.h"

namespace cordon {

namespace fs = std::filesystem;

Fd Open(const fs::path& path, int flags, mode_t mode = 0);
struct stat StatusOf(int fd);
inline int64_t Nanoseconds(const timespec& time) { return (time.tv_sec * 1'000'000'000) + time.tv_nsec; }
// The bytes that a file takes on disk. Its inode counts as a block, as there are only so many of those too.
inline uint64_t SpaceOf(const struct stat& status) { return (status.st_blocks * 512) + 4096; }

std::string ReadFile(const fs::path& path, size_t limit = std::numeric_limits<size_t>::max());
// Creates or replaces a file.
void WriteFile(const fs::path& path, std::string_view content, mode_t mode = 0644);
// A reader sees the old content or the new, and never a part.
void ReplaceFile(const fs::path& path, std::string_view content, mode_t mode = 0600);
// The same, and it is on the disk when this returns.
void StoreFile(const fs::path& path, std::string_view content);
// Writes to a file that the kernel provides, such as a cgroup's.
void WriteSetting(const fs::path& path, std::string_view value);

// Makes a folder with exactly this mode, and any missing parents.
void MakeFolder(const fs::path& path, mode_t mode = 0755);
// Whether `path` is `folder` or lies below it, by their spelling alone.
bool IsWithin(const fs::path& path, const fs::path& folder);
// Whether it is relative and not empty, and has no `.`, `..` or doubled slash.
bool IsPlainPath(std::string_view path);

struct MountEntry {
  fs::path path;
  std::string type;
};
std::vector<MountEntry> ListMounts();
// Whether it is on a network file system or FUSE, as virtiofs is. Those have no idmapped mounts.
bool IsOnRemoteFileSystem(int fd);
// Throws if anything is mounted below the folder: an overlay would show what that covers.
void RefuseMountsBelow(const fs::path& folder, std::string_view what);

// Opens a path below `folder` through no symbolic link. Sets errno and gives no descriptor if it cannot.
Fd OpenBeneath(int folder, const std::string& path, int flags, mode_t mode = 0);
// Does not follow a link. Unset if there is no such entry.
std::optional<struct stat> StatusAt(int folder, const std::string& name);
std::string ReadLinkAt(int folder, const std::string& name);

struct FolderEntry {
  std::string name;
  mode_t type;      // S_IFREG or the like.
  ino_t inode = 0;  // As the listing gives it.
};

// Without . and .., and in no order. Empty if it is absent, or closed to us.
std::vector<FolderEntry> ListFolder(int folder);

// Part of an open file.
struct Extent {
  int fd;
  uint64_t offset;
  uint64_t size;
};

// Leaves holes as holes, so the target must be extended afterwards if it ends in one.
void CopyExtent(const Extent& from, int to, uint64_t to_offset);
// To a new file, with its holes.
void CopyWhole(int from, const fs::path& to, mode_t mode = 0600);
std::string TextOf(const Extent& extent);
// Gives each piece in turn. Throws if the file is shorter.
void ReadExtent(const Extent& from, const std::function<void(std::string_view)>& take);

// Holds an exclusive flock on `path` while the descriptor is open.
Fd Lock(const fs::path& path, int flags = O_RDONLY);
// Takes an flock, LOCK_EX or LOCK_SH. Returns false if its holder, who may be stopped, outlasts the deadline.
bool TryLock(int fd, int kind, Clock::time_point deadline);
// Whether someone holds such a lock on the file.
bool IsLocked(int fd);

}  // namespace cordon
