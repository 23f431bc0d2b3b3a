#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/sys/files.h"

namespace cordon::client {

// Cordon's own temporary names in a user's folder start with this. No base has them, and no run makes them.
inline constexpr std::string_view kOwnPrefix = ".cordon-apply-";

// A path below a folder has no leading slash, and the folder itself is "".
std::string Below(std::string_view folder, std::string_view name);
std::string ParentOf(std::string_view path);
std::string LastName(std::string_view path);
bool IsAtOrBelow(std::string_view path, std::string_view folder);
// Unset if `path` does not lie in `top`.
std::optional<std::string> RelativeTo(const fs::path& top, const fs::path& path);

// An open folder, below which paths are reached through no symbolic link.
// What tells a folder from one that later takes its place. On a network or FUSE file system, inodes may
// change with each mount, so there it is a hash of what is mounted, with kRemoteMark set.
uint64_t FolderIdentity(int folder);
inline constexpr uint64_t kRemoteMark = uint64_t{1} << 62;

class Folder {
 public:
  // The path must have no link either.
  explicit Folder(const fs::path& path);

  int fd() const { return *fd_; }
  const fs::path& path() const { return path_; }

  // Sets errno and gives no descriptor if it cannot.
  Fd TryOpen(const std::string& path, int flags, mode_t mode = 0) const;
  Fd Open(const std::string& path, int flags, mode_t mode = 0) const;
  // Unset if nothing is there. Throws if that cannot be told.
  std::optional<struct stat> Status(const std::string& path) const;
  // Makes a folder and those above it, as needed. For root, each belongs to its parent's owner.
  void MakeFolders(const std::string& path) const;

 private:
  fs::path path_;
  Fd fd_;
};

// Gives a file that we have made the owner and the group of `model`, as far as we may.
void InheritOwner(int folder, const std::string& name, const struct stat& model);

}  // namespace cordon::client
