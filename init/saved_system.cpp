#include "init/saved_system.h"

#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/sys/tree_walk.h"

namespace cordon::init {
namespace {

constexpr const char* kList = "system.json";

Fd OpenIn(int folder, const std::string& name, int flags) {
  return Fd(openat(folder, name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
}

uint64_t CopyToEnd(int from, int to, std::string_view path) {
  uint64_t size = 0;
  while (const ssize_t sent = Check(sendfile(to, from, nullptr, kGiB), "copy {}", path)) size += sent;
  return size;
}

// It stands in place of a lower folder that was removed.
bool IsOpaque(int folder) {
  char value = 0;
  return fgetxattr(folder, "trusted.overlay.opaque", &value, 1) == 1 && value == 'y';
}

// As at a reboot, these are emptied, and /run keeps only its folders.
bool IsDisposable(const std::string& path, mode_t type) {
  return path == "/tmp" || path == "/var/tmp" || path == "/run/cordon" ||
         (path.starts_with("/run/") && type != S_IFDIR);
}

}  // namespace

void SavedSystem::Make(const SystemEntry& entry, const fs::path& path,
                       std::map<std::string, fs::path>& made) const {
  if (!S_ISDIR(entry.mode) || !fs::is_directory(fs::symlink_status(path))) fs::remove_all(path);
  if (entry.mode == 0) return;
  if (S_ISDIR(entry.mode)) {
    fs::create_directory(path);
  } else if (S_ISLNK(entry.mode)) {
    fs::create_symlink(entry.content, path);
  } else if (const auto [first, is_new] = made.try_emplace(entry.content, path); !is_new) {
    fs::create_hard_link(first->second, path);
  } else {
    const Fd copy = OpenIn(*folder_, entry.content, O_RDONLY);
    if (!copy || CopyToEnd(*copy, *Open(path, O_WRONLY | O_CREAT, 0600), entry.path) != entry.size)
      Fail("its saved copy of {} is damaged; --no-root resumes without the system", entry.path);
  }
  Check(lchown(path.c_str(), entry.uid, entry.gid), "restore {}", entry.path);
  if (!S_ISLNK(entry.mode)) Check(chmod(path.c_str(), entry.mode & ALLPERMS), "restore {}", entry.path);
}

void SavedSystem::Restore(const fs::path& root) {
  const Fd file = OpenIn(*folder_, kList, O_RDONLY);
  if (!file) return;
  saved_ = Deserialized<SystemList>(ReadAll(*file, kList));
  std::map<std::string, fs::path> made;
  for (const SystemEntry& entry : saved_.entries) Make(entry, root.native() + entry.path, made);
  // Afterwards, as making an entry changes its folder's time.
  for (const SystemEntry& entry : saved_.entries) {
    if (entry.mode == 0) continue;
    constexpr int64_t kSecond = 1'000'000'000;
    const std::array<timespec, 2> times = {
        {{0, UTIME_OMIT}, {entry.mtime_ns / kSecond, entry.mtime_ns % kSecond}}};
    utimensat(AT_FDCWD, (root.native() + entry.path).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    if (const auto status = S_ISREG(entry.mode) ? StatusAt(*upper_, "." + entry.path) : std::nullopt)
      copies_[status->st_ino] = {Nanoseconds(status->st_ctim), entry.content, entry.size};
  }
}

// Programs go on meanwhile, so any entry may have gone.
void SavedSystem::List(int folder, const std::string& path, const std::string& name, SystemList& list) {
  const auto status = StatusAt(folder, name);
  if (!status) return;
  SystemEntry entry{path, status->st_mode, status->st_uid, status->st_gid, Nanoseconds(status->st_mtim)};
  if (S_ISDIR(entry.mode)) {
    if (IsOpaque(*OpenIn(folder, name, O_RDONLY))) list.entries.push_back({path});
  } else if (S_ISLNK(entry.mode)) {
    entry.content = ReadLinkAt(folder, name);
  } else if (S_ISREG(entry.mode)) {
    const auto known = copies_.find(status->st_ino);
    if (known == copies_.end() || known->second.ctime_ns != Nanoseconds(status->st_ctim)) {
      const Fd file = OpenIn(folder, name, O_RDONLY);
      if (!file) return;
      const std::string copy = RandomHex(8);
      const Fd target = OpenIn(*folder_, copy, O_WRONLY | O_CREAT | O_EXCL);
      const uint64_t size = CopyToEnd(*file, Check(*target, "save {}", path), path);
      copies_[status->st_ino] = {Nanoseconds(status->st_ctim), copy, size};
    }
    entry.content = copies_.at(status->st_ino).name;
    entry.size = copies_.at(status->st_ino).size;
  } else {
    entry = {path};  // The overlay marks a removal with a device. Sockets and pipes are not kept either.
  }
  list.entries.push_back(std::move(entry));
}

void SavedSystem::Save() {
  SystemList list;
  TreeWalk{[&](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    std::erase_if(
        entries, [&](const FolderEntry& entry) { return IsDisposable(path + "/" + entry.name, entry.type); });
    for (const FolderEntry& entry : entries) List(folder, path + "/" + entry.name, entry.name, list);
  }}.From(*upper_);
  if (list.entries == saved_.entries) return;

  const Fd next = OpenIn(*folder_, "next", O_WRONLY | O_CREAT | O_TRUNC);
  WriteAll(Check(*next, "save the system"), Serialized(list), "the system's list");
  Check(renameat(*folder_, "next", *folder_, kList), "save the system");
  saved_ = std::move(list);
  RemoveUnlistedCopies();
}

void SavedSystem::RemoveUnlistedCopies() {
  std::set<std::string_view> listed = {kList};
  for (const SystemEntry& entry : saved_.entries) listed.insert(entry.content);
  std::erase_if(copies_, [&](const auto& copy) { return !listed.contains(copy.second.name); });
  for (const FolderEntry& file : ListFolder(*folder_)) {
    if (!listed.contains(file.name)) unlinkat(*folder_, file.name.c_str(), 0);
  }
}

}  // namespace cordon::init
