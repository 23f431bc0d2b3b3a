#include "init/saved_system.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <set>

#include "common/base/error.h"
#include "common/policy/guest.h"
#include "common/sys/tree_walk.h"

namespace cordon::init {
namespace {

constexpr const char* kList = "system.json";

Fd OpenIn(int folder, const std::string& name, int flags) {
  return Fd(openat(folder, name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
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

void SavedSystem::Make(const SystemEntry& entry, const std::string& path,
                       std::map<Packed, std::string>& made) {
  const auto there = StatusAt(AT_FDCWD, path);
  if (there && !(S_ISDIR(entry.mode) && S_ISDIR(there->st_mode))) fs::remove_all(path);
  if (entry.mode == 0) return;
  if (S_ISDIR(entry.mode)) {
    fs::create_directory(path);
  } else if (S_ISLNK(entry.mode)) {
    fs::create_symlink(entry.target, path);
  } else if (S_ISFIFO(entry.mode)) {
    Check(mkfifo(path.c_str(), 0600), "restore {}", entry.path);
  } else if (const auto [first, is_new] = made.try_emplace(entry.contents.value(), path); !is_new) {
    fs::create_hard_link(first->second, path);
  } else if (!packs_.Extract(*entry.contents, *Open(path, O_WRONLY | O_CREAT, 0600))) {
    Fail("its saved copy of {} is damaged; --no-root resumes without the system", entry.path);
  }
  Check(lchown(path.c_str(), entry.uid, entry.gid), "restore {}", entry.path);
  if (!S_ISLNK(entry.mode)) Check(chmod(path.c_str(), entry.mode & ALLPERMS), "restore {}", entry.path);
}

void SavedSystem::Restore(const fs::path& root) {
  const Fd file = OpenIn(*folder_, kList, O_RDONLY);
  if (!file) return;
  saved_ = Deserialized<SystemList>(ReadAll(*file, kList));
  std::map<Packed, std::string> made;
  for (const SystemEntry& entry : saved_.entries) Make(entry, root.native() + entry.path, made);
  packs_.Close();
  // Afterwards, as making an entry changes its folder's time.
  for (const SystemEntry& entry : saved_.entries) {
    if (entry.mode == 0) continue;
    constexpr int64_t kSecond = 1'000'000'000;
    const std::array<timespec, 2> times = {
        {{0, UTIME_OMIT}, {entry.mtime_ns / kSecond, entry.mtime_ns % kSecond}}};
    utimensat(AT_FDCWD, (root.native() + entry.path).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    if (const auto status = entry.contents ? StatusAt(*upper_, "." + entry.path) : std::nullopt)
      copies_[status->st_ino] = {Nanoseconds(status->st_ctim), *entry.contents};
  }
  unlinkat(*folder_, guest::kFinalSaveMark, 0);
}

std::optional<Packed> SavedSystem::CopyOf(int folder, const std::string& name, const struct stat& status,
                                          Compare compare) {
  const auto known = copies_.find(status.st_ino);
  const bool seems_same = known != copies_.end() && known->second.ctime_ns == Nanoseconds(status.st_ctim);
  if (seems_same && compare == Compare::kTimes) return known->second.contents;
  const Fd file = OpenIn(folder, name, O_RDONLY);
  if (!file) return std::nullopt;
  if (seems_same && Packs::HasSameContents(*file, known->second.contents)) return known->second.contents;
  Packed contents = packs_.Add(*file, status.st_size);
  copies_[status.st_ino] = {Nanoseconds(status.st_ctim), contents};
  return contents;
}

// Programs go on meanwhile, so any entry may have gone.
void SavedSystem::List(int folder, const std::string& path, const std::string& name, Compare compare,
                       SystemList& list) {
  const auto status = StatusAt(folder, name);
  if (!status) return;
  SystemEntry entry{path, status->st_mode, status->st_uid, status->st_gid, Nanoseconds(status->st_mtim)};
  if (S_ISDIR(entry.mode)) {
    if (IsOpaque(*OpenIn(folder, name, O_RDONLY))) list.entries.push_back({path});
  } else if (S_ISLNK(entry.mode)) {
    entry.target = ReadLinkAt(folder, name);
  } else if (S_ISREG(entry.mode)) {
    entry.contents = CopyOf(folder, name, *status, compare);
    if (!entry.contents) return;
  } else if (!S_ISFIFO(entry.mode)) {
    entry = {path};  // The overlay marks a removal with a device. A socket is not kept either.
  }
  list.entries.push_back(std::move(entry));
}

void SavedSystem::Save(Compare compare) {
  SystemList list;
  TreeWalk{[&](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    std::erase_if(
        entries, [&](const FolderEntry& entry) { return IsDisposable(path + "/" + entry.name, entry.type); });
    for (const FolderEntry& entry : entries) List(folder, path + "/" + entry.name, entry.name, compare, list);
  }}.From(*upper_);
  packs_.Close();
  if (list.entries == saved_.entries) return;

  const Fd next = OpenIn(*folder_, "next", O_WRONLY | O_CREAT | O_TRUNC);
  WriteAll(Check(*next, "save the system"), Serialized(list), "the system's list");
  Check(renameat(*folder_, "next", *folder_, kList), "save the system");
  saved_ = std::move(list);
  RemoveWaste();
}

void SavedSystem::MarkFinal() const { OpenIn(*folder_, guest::kFinalSaveMark, O_WRONLY | O_CREAT); }

// A pack goes with its last file. If most of one is waste, the next save moves the rest out.
void SavedSystem::RemoveWaste() {
  std::map<std::string, uint64_t> used;
  for (const SystemEntry& entry : saved_.entries) {
    if (entry.contents) used[entry.contents->pack] += std::max<uint64_t>(entry.contents->size, 1);
  }
  std::set<std::string> worth_keeping;
  for (const FolderEntry& file : ListFolder(*folder_)) {
    if (file.name == kList || file.name == guest::kFinalSaveMark) continue;
    if (!used.contains(file.name)) {
      unlinkat(*folder_, file.name.c_str(), 0);
    } else if (std::cmp_greater_equal(2 * used.at(file.name),
                                      StatusAt(*folder_, file.name).value().st_size)) {
      worth_keeping.insert(file.name);
    }
  }
  std::erase_if(copies_,
                [&](const auto& copy) { return !worth_keeping.contains(copy.second.contents.pack); });
}

}  // namespace cordon::init
