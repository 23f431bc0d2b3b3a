#include "init/saved_system.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/guest.h"
#include "common/sys/tree_walk.h"

namespace cordon::init {
namespace {

constexpr const char* kList = SavedFiles::kSystemListName;
constexpr uint64_t kPackSize = 4 * kMiB;  // A larger file has a pack to itself.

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

// Removes what the overlay at `root` has of our own root at `top`, and leaves what it has of the base.
void RemoveUnderlying(const std::string& root, const std::string& base, const std::string& top) {
  for (std::vector paths = {top}; !paths.empty();) {
    const std::string path = std::move(paths.back());
    paths.pop_back();
    const auto underlying = StatusAt(AT_FDCWD, path);
    if (!underlying) continue;
    const auto in_base = StatusAt(AT_FDCWD, base + path);
    if (!in_base) fs::remove_all(root + path);
    if (!in_base || !S_ISDIR(in_base->st_mode) || !S_ISDIR(underlying->st_mode)) continue;
    for (const FolderEntry& entry : ListFolder(*Open(path, O_PATH))) paths.push_back(path + "/" + entry.name);
  }
}

}  // namespace

void SavedSystem::Restore(const fs::path& root, const std::string& base) {
  const Fd file = OpenIn(*folder_, kList, O_RDONLY);
  if (!file) return;
  saved_ = Deserialized<SavedFiles>(ReadAll(*file, kList));
  std::pair<std::string, Fd> open;
  const auto open_pack = [&](const std::string& pack) {
    if (open.first != pack) open = {pack, OpenBeneath(*folder_, pack, O_RDONLY)};
    return *open.second;
  };
  if (saved_.completes_base && base.empty()) Fail(Code::kDamaged, "the saved system has lost its base");
  std::function<void(const std::string&)> remove;
  if (saved_.completes_base) remove = std::bind_front(RemoveUnderlying, root.native(), base);
  RestoreFiles(saved_, root, Owners::kRestored, open_pack, remove);
  for (const SavedFile& saved : saved_.files) {
    if (const auto status = saved.contents ? StatusAt(*upper_, "." + saved.path) : std::nullopt)
      copies_[status->st_ino] = {Nanoseconds(status->st_ctim), *saved.contents};
  }
  unlinkat(*folder_, guest::kFinalSaveMark, 0);
}

Packed SavedSystem::Pack(int file, uint64_t size) {
  uint64_t offset = pack_ ? Check(lseek(*pack_, 0, SEEK_CUR), "save the system") : 0;
  if (!pack_ || offset + size > kPackSize) {
    pack_ = OpenIn(*folder_, pack_name_ = RandomHex(8), O_WRONLY | O_CREAT | O_EXCL);
    Check(*pack_, "save the system");
    offset = 0;
  }
  Packed packed =
      ReadBlocks({file, 0, size}, [this](std::string_view block) { WriteSparsely(*pack_, block); });
  if (packed.size == 0) WriteSparsely(*pack_, "\n");  // Files that start at one offset are hard links.
  packed.pack = pack_name_;
  packed.offset = offset;
  return packed;
}

std::optional<Packed> SavedSystem::CopyOf(int folder, const std::string& name, const struct stat& status,
                                          Compare compare) {
  const auto known = copies_.find(status.st_ino);
  const bool seems_same = known != copies_.end() && known->second.ctime_ns == Nanoseconds(status.st_ctim);
  if (seems_same && compare == Compare::kTimes) return known->second.contents;
  const Fd file = OpenIn(folder, name, O_RDONLY);
  if (!file) return std::nullopt;
  if (seems_same &&
      ReadBlocks({*file, 0, known->second.contents.size}).checksum == known->second.contents.checksum)
    return known->second.contents;
  Packed contents = Pack(*file, status.st_size);
  copies_[status.st_ino] = {Nanoseconds(status.st_ctim), contents};
  return contents;
}

// Programs go on meanwhile, so any entry may have gone.
void SavedSystem::List(int folder, const std::string& path, const std::string& name, Compare compare,
                       SavedFiles& list) {
  const auto status = StatusAt(folder, name);
  if (!status) return;
  SavedFile saved =
      SavedFile::Describe(folder, name, path, *status);  // The overlay marks a removal with a device.
  if (S_ISDIR(saved.mode) && IsOpaque(*OpenIn(folder, name, O_RDONLY))) list.files.push_back({path});
  if (S_ISREG(saved.mode)) saved.contents = CopyOf(folder, name, *status, compare);
  if (saved.contents || !S_ISREG(saved.mode)) list.files.push_back(std::move(saved));
}

void SavedSystem::Save(Compare compare) {
  SavedFiles list;
  TreeWalk{[&](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    std::erase_if(
        entries, [&](const FolderEntry& entry) { return IsDisposable(path + "/" + entry.name, entry.type); });
    for (const FolderEntry& entry : entries) List(folder, path + "/" + entry.name, entry.name, compare, list);
  }}.From(*upper_);
  pack_ = {};
  if (list.files == saved_.files && !saved_.completes_base) return;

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
  for (const SavedFile& entry : saved_.files) {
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
