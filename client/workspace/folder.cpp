#include "client/workspace/folder.h"

#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

Fd OpenWithoutLinks(int folder, const char* path, int flags, mode_t mode, uint64_t resolve) {
  const open_how how{static_cast<uint64_t>(flags | O_NOFOLLOW | O_CLOEXEC), mode,
                     resolve | RESOLVE_NO_SYMLINKS};
  return Fd(static_cast<int>(syscall(SYS_openat2, folder, path, &how, sizeof how)));
}

}  // namespace

std::string Below(std::string_view folder, std::string_view name) {
  return std::string(folder).append(folder.empty() || name.empty() ? "" : "/").append(name);
}

std::string ParentOf(std::string_view path) {
  return std::string(path.substr(0, path.contains('/') ? path.rfind('/') : 0));
}

std::string LastName(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

bool IsAtOrBelow(std::string_view path, std::string_view folder) {
  return folder.empty() ||
         (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

std::optional<std::string> RelativeTo(const fs::path& top, const fs::path& path) {
  if (!IsAtOrBelow(path.native(), top.native())) return std::nullopt;
  std::string below = path.native().substr(std::min(top.native().size() + 1, path.native().size()));
  if (below.ends_with('/')) below.pop_back();
  return below;
}

Folder::Folder(const fs::path& path)
    : path_(path), fd_(OpenWithoutLinks(AT_FDCWD, path.c_str(), O_PATH | O_DIRECTORY, 0, 0)) {
  Check(*fd_, "open {}", path.native());
}

Fd Folder::TryOpen(const std::string& path, int flags, mode_t mode) const {
  return OpenWithoutLinks(*fd_, path.empty() ? "." : path.c_str(), flags, mode, RESOLVE_BENEATH);
}

Fd Folder::Open(const std::string& path, int flags, mode_t mode) const {
  Fd file = TryOpen(path, flags, mode);
  if (!file) Check(-1, "open {}/{}", path_.native(), path);
  return file;
}

std::optional<struct stat> Folder::Status(const std::string& path) const {
  if (const Fd file = TryOpen(path, O_PATH)) return StatusOf(*file);
  if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) Check(-1, "look at {}/{}", path_.native(), path);
  return std::nullopt;
}

void Folder::MakeFolders(const std::string& path) const {
  if (TryOpen(path, O_PATH | O_DIRECTORY)) return;
  if (!path.empty()) MakeFolders(ParentOf(path));
  const Fd parent = Open(ParentOf(path), O_PATH | O_DIRECTORY);
  Check(mkdirat(*parent, LastName(path).c_str(), ACCESSPERMS), "make {}/{}", path_.native(), path);
  if (geteuid() == 0) InheritOwner(*parent, LastName(path), StatusOf(*parent));
}

void InheritOwner(int folder, const std::string& name, const struct stat& model) {
  std::ignore =
      fchownat(folder, name.c_str(), geteuid() == 0 ? model.st_uid : -1, model.st_gid, AT_SYMLINK_NOFOLLOW);
}

uint64_t FolderIdentity(int folder) {
  if (!IsOnRemoteFileSystem(folder)) return StatusOf(folder).st_ino;
  struct statx status{};
  Check(statx(folder, "", AT_EMPTY_PATH, STATX_MNT_ID, &status), "find a folder's mount");
  // A line is "ID PARENT DEVICE ROOT PLACE … - TYPE SOURCE OPTIONS".
  const std::string mounts = ReadFile("/proc/self/mountinfo");
  std::string mounted;
  for (const std::string_view line : Split(mounts, '\n')) {
    if (const auto fields = Split(line, ' '); fields.front() == std::to_string(status.stx_mnt_id))
      mounted = fmt::format("{} {}", fields.at(fields.size() - 2), fields.at(3));
  }
  return kRemoteMark | std::stoull(Checksum(mounted).substr(0, 15), nullptr, 16);
}

}  // namespace cordon::client
