#include "common/sys/files.h"

#include <dirent.h>
#include <linux/magic.h>
#include <mntent.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <climits>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon {

Fd Open(const fs::path& path, int flags, mode_t mode) {
  return Fd(Check(open(path.c_str(), flags | O_CLOEXEC, mode), "open {}", path.native()));
}

struct stat StatusOf(int fd) {
  struct stat status{};
  Check(fstat(fd, &status), "stat descriptor {}", fd);
  return status;
}

std::string ReadFile(const fs::path& path, size_t limit) {
  return ReadAll(*Open(path, O_RDONLY), path.native(), limit);
}

void WriteFile(const fs::path& path, std::string_view content, mode_t mode) {
  WriteAll(*Open(path, O_WRONLY | O_CREAT | O_TRUNC, mode), content, path.native());
}

void ReplaceFile(const fs::path& path, std::string_view content, mode_t mode) {
  const fs::path draft = path.native() + ".new";
  const OnExit tidy([&] { unlink(draft.c_str()); });
  WriteFile(draft, content, mode);
  fs::rename(draft, path);
}

void StoreFile(const fs::path& path, std::string_view content) {
  const fs::path draft = path.native() + ".new";
  const OnExit tidy([&] { unlink(draft.c_str()); });
  WriteFile(draft, content, 0600);
  Check(fsync(*Open(draft, O_RDONLY)), "write {}", path.native());
  fs::rename(draft, path);
  Check(fsync(*Open(path.parent_path(), O_RDONLY)), "write {}", path.native());
}

void WriteSetting(const fs::path& path, std::string_view value) {
  WriteAll(*Open(path, O_WRONLY), value, path.native());
}

void MakeFolder(const fs::path& path, mode_t mode) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) Fail("make the folder {}: {}", path.native(), error.message());
  Check(chmod(path.c_str(), mode), "set the mode of {}", path.native());
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

Fd Lock(const fs::path& path, int flags) {
  Fd file = Open(path, flags, 0600);
  Check(TEMP_FAILURE_RETRY(flock(*file, LOCK_EX)), "lock {}", path.native());
  return file;
}

bool TryLock(int fd, int kind, Clock::time_point deadline) {
  // flock has no time limit of its own.
  for (std::chrono::microseconds pause(100); flock(fd, kind | LOCK_NB) < 0; pause += pause / 4) {
    if (errno != EWOULDBLOCK) Check(-1, "lock a file");
    if (Clock::now() >= deadline) return false;
    pause = std::min<std::chrono::microseconds>(pause, std::chrono::milliseconds(20));
    Poll({}, After(pause));
  }
  return true;
}

bool IsLocked(int fd) {
  if (flock(fd, LOCK_SH | LOCK_NB) < 0) return true;
  flock(fd, LOCK_UN);
  return false;
}

Fd OpenBeneath(int folder, const std::string& path, int flags, mode_t mode) {
  Fd at;
  for (std::string_view rest = path;; rest.remove_prefix(rest.find('/') + 1)) {
    const std::string name(rest.empty() ? "." : rest.substr(0, rest.find('/')));
    errno = EXDEV;
    if (name == ".." || name.empty()) return {};
    const bool is_last = !rest.contains('/');
    at = Fd(openat(at ? *at : folder, name.c_str(),
                   (is_last ? flags : O_PATH | O_DIRECTORY) | O_NOFOLLOW | O_CLOEXEC, mode));
    if (!at || is_last) return at;
  }
}

std::optional<struct stat> StatusAt(int folder, const std::string& name) {
  struct stat status{};
  if (fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) return std::nullopt;
  return status;
}

std::string ReadLinkAt(int folder, const std::string& name) {
  std::string target(PATH_MAX, '\0');
  target.resize(
      Check(readlinkat(folder, name.c_str(), target.data(), target.size()), "read the link {}", name));
  return target;
}

std::vector<FolderEntry> ListFolder(int folder) {
  std::vector<FolderEntry> entries;
  const int own = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (own < 0 && (errno == EMFILE || errno == ENFILE)) Check(-1, "list a folder");
  const Owned<DIR, closedir> listing(own < 0 ? nullptr : fdopendir(own));
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    const auto status = entry->d_type == DT_UNKNOWN ? StatusAt(folder, entry->d_name) : std::nullopt;
    entries.push_back({entry->d_name,
                       status ? status->st_mode & S_IFMT : static_cast<mode_t>(DTTOIF(entry->d_type)),
                       entry->d_ino});
  }
  return entries;
}

void ReadExtent(const Extent& from, const std::function<void(std::string_view)>& take) {
  std::string buffer(std::min<uint64_t>(from.size, 1 << 18), '\0');
  for (uint64_t done = 0; done < from.size;) {
    const auto size = Check(pread(from.fd, buffer.data(), std::min(buffer.size(), from.size - done),
                                  static_cast<off_t>(from.offset + done)),
                            "read a file");
    if (size == 0) Fail("a file became shorter while it was read");
    take({buffer.data(), static_cast<size_t>(size)});
    done += size;
  }
}

void CopyExtent(const Extent& from, int to, uint64_t to_offset) {
  const auto end = static_cast<off_t>(from.offset + from.size);
  for (auto at = static_cast<off_t>(from.offset); (at = lseek(from.fd, at, SEEK_DATA)) >= 0 && at < end;) {
    const off_t hole = std::min(Check(lseek(from.fd, at, SEEK_HOLE), "seek in a file"), end);
    Check(lseek(to, static_cast<off_t>(to_offset + at - from.offset), SEEK_SET), "seek in a file");
    ReadExtent({from.fd, static_cast<uint64_t>(at), static_cast<uint64_t>(hole - at)},
               [&](std::string_view piece) { WriteAll(to, piece, "a file"); });
    at = hole;
  }
}

void CopyWhole(int from, const fs::path& to, mode_t mode) {
  const Fd copy = Open(to, O_WRONLY | O_CREAT | O_EXCL, mode);
  const off_t size = StatusOf(from).st_size;
  CopyExtent({from, 0, static_cast<uint64_t>(size)}, *copy, 0);
  Check(ftruncate(*copy, size), "write {}", to.native());
}

std::string TextOf(const Extent& extent) {
  std::string text;
  ReadExtent(extent, [&](std::string_view piece) { text += piece; });
  return text;
}

std::vector<MountEntry> ListMounts() {
  const Owned<FILE, endmntent> table(setmntent("/proc/self/mounts", "re"));
  if (!table) Check(-1, "open /proc/self/mounts");
  std::vector<MountEntry> mounts;
  std::array<char, 4 * PATH_MAX> line{};
  for (mntent mount{}; getmntent_r(table.get(), &mount, line.data(), line.size());)
    mounts.push_back({mount.mnt_dir, mount.mnt_type});
  return mounts;
}

bool IsOnRemoteFileSystem(int fd) {
  constexpr uint32_t kLustre = 0x0bd00bd0;
  constexpr uint32_t kVirtualBox = 0x786f4256;
  constexpr auto kTypes =
      std::to_array<uint32_t>({NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC, V9FS_MAGIC, CIFS_SUPER_MAGIC,
                               SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, kLustre, kVirtualBox});
  struct statfs status{};
  return fstatfs(fd, &status) == 0 && std::ranges::count(kTypes, static_cast<uint32_t>(status.f_type)) > 0;
}

void RefuseMountsBelow(const fs::path& folder, std::string_view what) {
  for (const MountEntry& mount : ListMounts()) {
    if (mount.path == folder || !IsWithin(mount.path, folder)) continue;
    throw Error(Code::kUnshareableFolder,
                fmt::format("{} has something mounted below it, at {}", what,
                            mount.path.lexically_relative(folder).native()),
                {{"why", "submount"}});
  }
}

bool IsPlainPath(std::string_view path) {
  return !path.contains('\0') && std::ranges::none_of(Split(path, '/'), [](std::string_view part) {
    return part.empty() || part == "." || part == "..";
  });
}

}  // namespace cordon
