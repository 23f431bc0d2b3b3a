#include "client/saved/system_copy.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "client/git/scratch_repository.h"
#include "client/saved/saved_run.h"
#include "client/workspace/system_base.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/guest.h"
#include "common/stored/folder_archive.h"

namespace cordon::client {
namespace {

// Making a file takes about as long as writing this much to it.
constexpr uint64_t kCostOfFile = 16 * kKiB;
// Less is copied in a moment.
constexpr uint64_t kWorthABase = 4 * kMiB;
constexpr uint64_t kLargestList = 128 * kMiB;
// A base lies deep in the host's tree, and no path there may be longer than PATH_MAX.
constexpr size_t kLongestPathInBase = 1024;
constexpr mode_t kFolderInBase = S_IFDIR | 0755;

ino_t ListInode(const fs::path& system) {
  const auto status = StatusAt(AT_FDCWD, system / SavedFiles::kSystemListName);
  return status ? status->st_ino : 0;
}

// Links are quick, so they catch a live run between two saves. Returns false if they did not.
bool TryToLinkSystem(const fs::path& from, const fs::path& to) {
  RemoveTree(to);
  MakeFolder(to, 0700);
  const ino_t list = ListInode(from);
  if (list == 0) return true;
  for (const FolderEntry& file : ListFolder(*Open(from, O_PATH | O_DIRECTORY))) {
    if (file.type != S_IFREG || !IsMadeOf(file.name, ".") || file.name == guest::kFinalSaveMark) continue;
    if (link((from / file.name).c_str(), (to / file.name).c_str()) < 0 && errno != ENOENT)
      Check(-1, "copy the saved system");
  }
  return ListInode(to) == list && ListInode(from) == list;
}

// Returns the new system's folder.
fs::path LinkSystem(const fs::path& from, const fs::path& to) {
  constexpr int kTries = 10;
  for (int tries = 1; !TryToLinkSystem(SavedRun::SystemIn(from), SavedRun::SystemIn(to)); ++tries) {
    if (tries == kTries) Fail(Code::kConflict, "the run's system changes too quickly to be saved; try again");
  }
  ShareSystemBase(from, to);
  return SavedRun::SystemIn(to);
}

// A sandbox can write to its own, so none may stay shared.
void ReplaceLinksWithCopies(const fs::path& system) {
  for (const FolderEntry& file : ListFolder(*Open(system, O_PATH))) {
    const Fd shared = Open(system / file.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    fs::remove(system / file.name);
    if (S_ISREG(StatusOf(*shared).st_mode)) CopyWhole(*shared, system / file.name);
  }
}

// Inside, a base's files are all root's. On the host they are the caller's, who must be able to read and
// remove them, and none may be setuid.
bool FitsInBase(const SavedFile& saved) {
  const bool is_plain_file =
      S_ISREG(saved.mode) && (saved.mode & (S_ISUID | S_ISGID | S_ISVTX | S_IRUSR)) == S_IRUSR;
  return saved.uid == 0 && saved.gid == 0 && saved.path.size() <= kLongestPathInBase &&
         (is_plain_file || S_ISLNK(saved.mode) || saved.mode == kFolderInBase);
}

// What turns the old base into the new. That has every folder, and loses each file that it cannot hold.
SavedFiles ChangesToBase(const SavedFiles& system) {
  SavedFiles changes;
  for (const SavedFile& saved : system.files) {
    if (saved.path.size() > kLongestPathInBase) continue;
    SavedFile& change = changes.files.emplace_back(saved);
    if (S_ISDIR(saved.mode)) {
      change.mode = kFolderInBase;
    } else if (!FitsInBase(saved)) {
      change = {saved.path};
    }
  }
  return changes;
}

// What the base cannot hold, and the folders that lead there.
SavedFiles RestOf(const SavedFiles& system) {
  SavedFiles rest{.completes_base = true};
  std::set<std::string_view> parents;
  for (const SavedFile& saved : std::views::reverse(system.files)) {
    if (FitsInBase(saved) && !parents.contains(saved.path)) continue;
    rest.files.push_back(saved);
    parents.insert(std::string_view(saved.path).substr(0, saved.path.rfind('/')));
  }
  std::ranges::reverse(rest.files);
  return rest;
}

// Moves the contents into one new pack, and leaves nothing else in the folder but that and the list.
void Repack(const fs::path& system, SavedFiles list,
            const std::function<int(const std::string&)>& open_pack) {
  const std::string name = RandomHex(8);
  const Fd pack = Open(system / name, O_WRONLY | O_CREAT | O_EXCL, 0600);
  std::map<Packed, uint64_t> offsets;
  uint64_t end = 0;
  for (SavedFile& saved : list.files) {
    if (!saved.contents) continue;
    Packed& contents = *saved.contents;
    const auto [place, is_new] = offsets.try_emplace(contents, end);
    if (is_new) {
      const int old = open_pack(contents.pack);
      if (old < 0) Fail(Code::kDamaged, "the saved copy of {} is damaged", saved.path);
      CopyExtent({old, contents.offset, contents.size}, *pack, end);
      end += std::max<uint64_t>(contents.size, 1);  // Files that start at one offset are hard links.
    }
    contents.pack = name;
    contents.offset = place->second;
  }
  Check(ftruncate(*pack, static_cast<off_t>(end)), "save the system");
  for (const FolderEntry& file : ListFolder(*Open(system, O_PATH))) {
    if (file.name != name) fs::remove(system / file.name);
  }
  WriteFile(system / SavedFiles::kSystemListName, Serialized(list), 0600);
}

// Empty if there is none, or it is damaged or too long. The system is then copied unread.
SavedFiles ListIn(int system) {
  const Fd file = OpenBeneath(system, SavedFiles::kSystemListName, O_RDONLY | O_NONBLOCK);
  if (!file) return {};
  const struct stat status = StatusOf(*file);
  if (!S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, kLargestList)) return {};
  try {
    auto list = Deserialized<SavedFiles>(TextOf(Extent{*file, 0, static_cast<uint64_t>(status.st_size)}));
    list.RequireTree();
    return list;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void CopySystem(const fs::path& from, const fs::path& to) { ReplaceLinksWithCopies(LinkSystem(from, to)); }

void RebaseSystem(const Instance& instance, const fs::path& from, const fs::path& to, uint64_t limit) {
  const fs::path system = LinkSystem(from, to);
  const Fd folder = Open(system, O_PATH);
  const SavedFiles list = ListIn(*folder);
  const uint64_t cost = list.ContentBytes() + (list.files.size() * kCostOfFile);
  if (list.completes_base || cost < kWorthABase || cost > limit) {
    ReplaceLinksWithCopies(system);
    return;
  }
  std::pair<std::string, Fd> open;
  const auto open_pack = [&](const std::string& pack) {
    if (open.first != pack) open = {pack, OpenBeneath(*folder, pack, O_RDONLY | O_NONBLOCK)};
    return *open.second;
  };
  const std::optional<SystemBase> old = SystemBase::Of(to);
  SystemBase::Make(instance, to, [&](const fs::path& files) {
    if (old) old->LinkInto(instance, files);
    RestoreFiles(ChangesToBase(list), files, Owners::kOurs, open_pack);
  });
  Repack(system, RestOf(list), open_pack);
}

void ImportSystemBase(const Instance& instance, int archive, const fs::path& holder) {
  SavedFiles list = ListOfArchive(archive, kLargestList);
  for (SavedFile& saved : list.files) saved.uid = saved.gid = 0;  // They are the exporter's.
  if (!std::ranges::all_of(list.files, FitsInBase) ||
      std::cmp_greater(list.ContentBytes(), StatusOf(archive).st_size))
    Fail(Code::kDamaged, "the snapshot's system is damaged");
  SystemBase::Make(instance, holder, [&](const fs::path& files) {
    RestoreFiles(list, files, Owners::kOurs, [archive](const std::string& /*pack*/) { return archive; });
  });
}

}  // namespace cordon::client
