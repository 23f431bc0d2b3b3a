#include "client/journal/file_swap.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "client/git/scratch_repository.h"
#include "client/journal/renames.h"
#include "client/workspace/parallel.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

// With more files than this, syncing their whole file system is quicker than syncing each.
constexpr size_t kSyncEach = 32;

bool IsSameKind(const FileState& one, const FileState& other) {
  return one.Exists() && other.Exists() && one.IsFolder() == other.IsFolder();
}

bool NeedsSlot(const FileState& from, const FileState& to) {
  return to.HasContent() && !from.HasSameContent(to);
}

void WriteSlot(int slots, const std::string& slot, uint32_t mode, const Extent& content, bool syncs) {
  if (S_ISLNK(mode)) {
    Check(symlinkat(TextOf(content).c_str(), slots, slot.c_str()), "make a link");
    return;
  }
  const Fd file(
      Check(openat(slots, slot.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "make a file"));
  CopyExtent(content, *file, 0);
  Check(ftruncate(*file, static_cast<off_t>(content.size)) | fchmod(*file, mode & ACCESSPERMS),
        "write a file");
  if (syncs) Check(fsync(*file), "write a file");
}

// A rename, or across file systems a copy that has its name only once it is whole.
void MoveSlots(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) Check(-1, "move {}", from.native());
  const fs::path draft = to.native() + ".new";
  RemoveTree(draft);
  const OnExit tidy([&] { BestEffort([&] { RemoveTree(draft); }); });
  Check(mkdir(draft.c_str(), 0700), "make {}", draft.native());
  const Folder source(from);
  const Folder target(draft);
  const DiskView files(&source);
  for (const FolderEntry& entry : ListFolder(source.fd())) {
    const struct stat status = source.Status(entry.name).value();
    WriteSlot(target.fd(), entry.name, status.st_mode, files.Opener(entry.name)().extent, false);
    InheritOwner(target.fd(), entry.name, status);
  }
  Check(syncfs(*target.Open("", O_RDONLY)), "write {}", draft.native());
  fs::rename(draft, to);
  const fs::path trash = from.native() + ".new";
  fs::rename(from, trash);
  RemoveTree(trash);
}

// Takes a tree's steps in either direction: removals from the bottom up, then the rest from the top down, and
// last the folders' modes, which may close them.
class Swapper {
 public:
  // `steps` is null for going back.
  Swapper(const TreeSwap& swap, const std::vector<FileStep>* steps)
      : swap_(&swap),
        steps_(steps),
        folder_(OpenTreeFolder(swap.path, swap.inode)),
        now_(&folder_),
        slots_(folder_.TryOpen(swap.staging, O_PATH | O_DIRECTORY)) {}

  void Run(bool touches) {
    if (!steps_) MendExchanges();
    const auto indices = std::views::iota(size_t{0}, swap_->paths.size());
    for (const size_t index : indices | std::views::reverse) Remove(index);
    for (const size_t index : indices) {
      if (Put(index) && touches) utimensat(*Parent(index), Name(index).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    }
    for (const size_t index : indices | std::views::reverse) SetFolderMode(index);
  }

  bool Has(const std::string& path, const FileState& state) const {
    const FileState now = now_.Peek(path);
    if (!state.HasContent()) return now.Exists() == state.Exists() && now.IsFolder() == state.IsFolder();
    if (now.size != state.size || now.Permissions() != state.Permissions()) return false;
    const FileState read = now_.At(path).state;
    return read.IsSame(state) || (read.checksum.empty() && (state.mode & S_IRUSR) == 0);
  }

 private:
  const FileState& Source(size_t index) const {
    return steps_ ? swap_->paths[index].from : swap_->paths[index].to;
  }
  const FileState& Target(size_t index) const {
    return steps_ ? swap_->paths[index].to : swap_->paths[index].from;
  }
  const std::string& PathAt(size_t index) const { return swap_->paths[index].path; }
  std::string Name(size_t index) const { return LastName(PathAt(index)); }
  Fd Parent(size_t index) const { return folder_.Open(ParentOf(PathAt(index)), O_PATH | O_DIRECTORY); }

  // Going forward, the slot then has the user's file, which must still be the one that was merged.
  void Rename(size_t index, int (*rename)(const Place&, const Place&), bool is_out) const {
    const Fd parent = Parent(index);
    const OpenedUp opened(*parent);
    const Place file{*parent, Name(index)};
    const Place slot{*slots_, std::to_string(index)};
    Check(is_out ? rename(file, slot) : rename(slot, file), "replace {}", PathAt(index));
    if (steps_ && is_out && StampOf(StatusAt(*slots_, slot.name)) != (*steps_)[index].stamp)
      Fail(Code::kConflict, "{} was changed during the apply; apply again", PathAt(index));
  }

  void MendExchanges() const {
    for (const std::string& slot : InterruptedExchanges(*slots_)) {
      const size_t index = std::stoul(slot);
      const Fd parent = Parent(index);
      const OpenedUp opened(*parent);
      Check(MendExchange({*parent, Name(index)}, {*slots_, slot}), "put back {}", PathAt(index));
    }
  }

  void Remove(size_t index) const {
    const FileState& source = Source(index);
    if (!source.Exists() || IsSameKind(source, Target(index)) || (!steps_ && !Has(PathAt(index), source)))
      return;
    if (!source.IsFolder()) {
      // Going back, the slot is taken if the user made the same file before we could.
      if (steps_ || !StatusAt(*slots_, std::to_string(index))) Rename(index, RenameIfVacant, true);
      return;
    }
    const Fd parent = Parent(index);
    const OpenedUp opened(*parent);
    if (unlinkat(*parent, Name(index).c_str(), AT_REMOVEDIR) < 0 && (steps_ || errno != ENOTEMPTY))
      Check(-1, "remove {}", PathAt(index));
  }

  // Returns whether it put a file there.
  bool Put(size_t index) {
    const FileState& source = Source(index);
    const FileState& target = Target(index);
    const bool replaces = IsSameKind(source, target);
    if (!target.Exists() || (replaces && target.IsFolder())) return false;
    if (!steps_) {
      const bool has_slot = !NeedsSlot(source, target) || StatusAt(*slots_, std::to_string(index));
      if (!has_slot || !Has(PathAt(index), replaces ? source : FileState())) return false;
      folder_.MakeFolders(ParentOf(PathAt(index)));
    }
    if (NeedsSlot(source, target)) {
      Rename(index, replaces ? ExchangeFiles : RenameIfVacant, replaces);
      return true;
    }
    const Fd parent = Parent(index);
    if (replaces) {
      Check(fchmodat(*parent, Name(index).c_str(), target.Permissions(), AT_SYMLINK_NOFOLLOW),
            "set the mode of {}", PathAt(index));
      return false;
    }
    const OpenedUp opened(*parent);
    Check(mkdirat(*parent, Name(index).c_str(), target.Permissions() | S_IRWXU), "make {}", PathAt(index));
    if (geteuid() == 0) InheritOwner(*parent, Name(index), StatusOf(*parent));
    return false;
  }

  void SetFolderMode(size_t index) const {
    if (!Target(index).IsFolder()) return;
    const FileState now = now_.Peek(PathAt(index));
    if (!now.IsFolder() || now.IsSame(Target(index)) ||
        (!steps_ && Source(index).IsFolder() && !now.IsSame(Source(index))))
      return;
    Check(fchmodat(*Parent(index), Name(index).c_str(), Target(index).Permissions(), AT_SYMLINK_NOFOLLOW),
          "set the mode of {}", PathAt(index));
  }

  const TreeSwap* swap_;
  const std::vector<FileStep>* steps_;
  Folder folder_;
  DiskView now_;
  Fd slots_;
};

// The owner and group that a new version takes: the old one's, or else its folder's.
struct stat OwnerFor(const Folder& folder, std::string path) {
  std::optional<struct stat> status;
  while (!(status = folder.Status(path))) path = ParentOf(path);
  if (S_ISDIR(status->st_mode) && (status->st_mode & S_ISGID) == 0 && geteuid() != 0)
    status->st_gid = getegid();
  return *status;
}

}  // namespace

std::string StampOf(const std::optional<struct stat>& status) {
  return status ? fmt::format("{} {} {}", status->st_ino, status->st_size, Nanoseconds(status->st_mtim)) : "";
}

TreeSwap TreeSwap::Plan(const std::string& path, const Folder& folder, const std::vector<FileStep>& steps) {
  // In .git, no `git add` or `git clean` can get at the slots.
  const auto git_dir = folder.Status(".git");
  const bool has_git_dir = git_dir && S_ISDIR(git_dir->st_mode) &&
                           git_dir->st_dev == StatusOf(folder.fd()).st_dev &&
                           faccessat(folder.fd(), ".git", W_OK, 0) == 0;
  TreeSwap swap{path, FolderIdentity(folder.fd()),
                Below(has_git_dir ? ".git" : "", fmt::format("{}{}", kOwnPrefix, RandomHex(4)))};
  for (const FileStep& step : steps) swap.paths.push_back({step.path, step.from, step.to.state});
  return swap;
}

void TreeSwap::Stage(const std::vector<FileStep>& steps) const {
  const Folder folder = OpenTreeFolder(path, inode);
  const Fd parent = folder.Open(ParentOf(staging), O_PATH | O_DIRECTORY);
  const OpenedUp opened(*parent);
  // The slots get their name only once they are whole, as Revert trusts them.
  const std::string draft = LastName(staging) + ".new";
  Check(mkdirat(*parent, draft.c_str(), 0700), "write in {}", path);
  const Fd slots = folder.Open(staging + ".new", O_RDONLY | O_DIRECTORY);

  std::map<std::string, const FileStep*> removed;
  std::map<uint64_t, size_t> first_links;
  std::vector<std::optional<size_t>> links(steps.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    const FileStep& step = steps[index];
    if (!step.to.state.Exists()) removed[step.path] = &step;
    if (!step.edit || step.edit->link_group == 0 || !NeedsSlot(step.from, step.to.state)) continue;
    const size_t first = first_links.try_emplace(step.edit->link_group, index).first->second;
    if (first != index && steps[first].to.state.IsSame(step.to.state)) links[index] = first;
  }
  InParallel(steps.size(), [&](size_t index) {
    const FileStep& step = steps[index];
    if (!NeedsSlot(step.from, step.to.state) || links[index]) return;
    const std::string slot = std::to_string(index);
    // A file that was only moved is not copied.
    const auto source = step.edit ? removed.find(step.edit->source) : removed.end();
    if (source != removed.end() && source->second->from.IsSame(step.to.state) &&
        linkat(*folder.Open(ParentOf(source->first), O_PATH), LastName(source->first).c_str(), *slots,
               slot.c_str(), 0) == 0) {
      if (StatusAt(*slots, slot).value().st_nlink == 2) return;
      Check(unlinkat(*slots, slot.c_str(), 0), "remove a link");
    }
    WriteSlot(*slots, slot, step.to.state.mode, step.to.Read(step.path).extent, steps.size() <= kSyncEach);
    InheritOwner(*slots, slot, OwnerFor(folder, step.path));
  });
  for (size_t index = 0; index < steps.size(); ++index) {
    if (links[index]) {
      Check(linkat(*slots, std::to_string(*links[index]).c_str(), *slots, std::to_string(index).c_str(), 0),
            "link {}", steps[index].path);
    }
  }
  if (steps.size() > kSyncEach) Check(syncfs(*slots), "write the files");
  Check(renameat(*parent, draft.c_str(), *parent, LastName(staging).c_str()), "write in {}", path);
}

void TreeSwap::Swap(const std::vector<FileStep>& steps) const { Swapper(*this, &steps).Run(false); }

// Each file counts as just written, so that it is newer than what the user has built. They keep the order
// that the run wrote them in, so that what was out of date inside is out of date here. What git ignores keeps
// its own time, as it was built from the run's sources and not from the merged ones.
void TreeSwap::SetTimes(const std::vector<FileStep>& steps) const {
  std::multimap<int64_t, const FileStep*> by_time;
  for (const FileStep& step : steps) {
    if (NeedsSlot(step.from, step.to.state))
      by_time.emplace(step.edit ? step.edit->modified_ns : INT64_MAX, &step);
  }
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const Folder folder = OpenTreeFolder(path, inode);
  int64_t time = Nanoseconds(now);
  for (int64_t last = INT64_MAX; const auto& [modified, step] : by_time | std::views::reverse) {
    if (std::exchange(last, modified) != modified) time -= 100;
    const int64_t own = step->edit && step->edit->is_ignored ? std::clamp<int64_t>(modified, 0, time) : time;
    const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {own / 1'000'000'000, own % 1'000'000'000}}};
    utimensat(*folder.TryOpen(ParentOf(step->path), O_PATH), LastName(step->path).c_str(), times.data(),
              AT_SYMLINK_NOFOLLOW);
  }
  fsync(*folder.TryOpen("", O_RDONLY));
}

std::vector<std::string> TreeSwap::ChangedSince() const {
  const Swapper swapper(*this, nullptr);
  const Folder folder = OpenTreeFolder(path, inode);
  std::set<std::string> own;
  for (const PathSwap& swap : paths) own.insert(swap.path);
  std::vector<std::string> changed;
  for (size_t index = 0; index < paths.size(); ++index) {
    const auto& [name, from, to] = paths[index];
    if (!swapper.Has(name, to)) {
      if (!swapper.Has(name, from)) changed.push_back(name);
    } else if (NeedsSlot(to, from) && !swapper.Has(Below(staging, std::to_string(index)), from)) {
      changed.push_back(name);  // A program that had it open has written to the old file.
    }
    if (!to.IsFolder() || !from.HasContent()) continue;
    DiskView(&folder).ForEachFile(name, [&](const std::string& below) {
      if (!own.contains(below)) changed.push_back(below);
    });
  }
  return changed;
}

void TreeSwap::Revert(bool touches) const {
  // Without the slots, nothing had been swapped yet.
  if (OpenTreeFolder(path, inode).Status(staging)) Swapper(*this, nullptr).Run(touches);
}

void TreeSwap::StowSlots(const fs::path& store) const {
  const fs::path slots = fs::path(path) / staging;
  if (!IsInGitDir(staging)) {
    const Folder folder = OpenTreeFolder(path, inode);
    const OpenedUp opened(folder.fd());
    MoveSlots(slots, store);
  } else if (rename(slots.c_str(), store.c_str()) < 0) {
    InheritOwner(AT_FDCWD, slots, StatusAt(AT_FDCWD, slots.parent_path()).value());  // They stay.
  }
}

void TreeSwap::FetchSlots(const fs::path& store) const {
  if (!fs::exists(store)) return;
  RemoveSlots();
  MoveSlots(store, fs::path(path) / staging);
}

void TreeSwap::RemoveSlots() const {
  if (!LastName(staging).starts_with(kOwnPrefix))
    Fail(Code::kDamaged, "the journal of the last apply is damaged");
  const Fd parent = OpenTreeFolder(path, inode).TryOpen(ParentOf(staging), O_PATH | O_DIRECTORY);
  if (!parent) return;
  const OpenedUp opened(*parent);
  for (const char* suffix : {"", ".new"})
    RemoveTree(fs::path(PathOf(*parent)) / (LastName(staging) + suffix));
}

}  // namespace cordon::client
