#include "launcher/inspector/capture.h"

#include <unistd.h>

#include <map>
#include <set>

#include "common/stored/changes.h"
#include "common/sys/files.h"

namespace cordon::launcher {
namespace {

constexpr size_t kLongestPath = 4000;  // Nothing could open a longer one in the workspace.

Fd FolderAt(int parent, const std::string& path) {
  return parent < 0 ? Fd() : OpenBeneath(parent, path, O_RDONLY | O_DIRECTORY);
}

// An overlay lists a lower file under its own inode number, though it may put the layer's in the high bits.
using Inode = uint32_t;

// One folder in each view. A descriptor is negative if that view has no such folder.
struct Folder {
  int upper;
  int merged;
  int lower;
  std::string path;  // Empty, or with a final slash.
};

// Overlayfs marks renamed and replaced folders with attributes that only root can read. So those show here
// by their effect: an entry that is not in the upper layer, yet is not the lower layer's of that path.
class Capturer {
 public:
  Capturer(const UncapturedChanges& run, int contents)
      : started_ns_(run.started_ns), covered_(run.covered.begin(), run.covered.end()), contents_(contents) {}

  std::vector<Change> changes;

  void Add(const OverlayViews& tree, const std::string& prefix) {
    covered_inodes_.clear();
    for (const std::string& path : covered_) {
      const Fd file =
          path.starts_with(prefix) ? OpenBeneath(*tree.lower, path.substr(prefix.size()), O_PATH) : Fd();
      if (file)
        covered_inodes_.emplace(static_cast<Inode>(StatusOf(*file).st_ino), fs::path(path).filename());
    }
    Compare({*tree.upper, *tree.merged, *tree.lower, prefix});
  }

  void Finish() const {
    Check(ftruncate(contents_, static_cast<off_t>(end_)), "store the changes");
    Check(fdatasync(contents_), "store the changes");
  }

 private:
  struct Sightings {
    std::optional<Inode> lower;
    std::optional<Inode> merged;
    bool in_upper = false;
  };

  void Compare(const Folder& folder) {
    std::map<std::string, Sightings> names;
    // Lower first: a file that the user makes in between must not look as if the run had removed it.
    ForEachEntry(folder.lower, [&](const FolderEntry& entry, ino_t inode) {
      names[entry.name].lower = static_cast<Inode>(inode);
    });
    ForEachEntry(folder.merged, [&](const FolderEntry& entry, ino_t inode) {
      names[entry.name].merged = static_cast<Inode>(inode);
    });
    for (const FolderEntry& entry : ListFolder(folder.upper)) names[entry.name].in_upper = true;
    for (const auto& [name, seen] : names) {
      if (!seen.in_upper && seen.lower == seen.merged) continue;
      // A hidden file stays where it is, whatever is done to the folders around it.
      const bool is_covered =
          covered_.contains(folder.path + name) ||
          (!seen.in_upper && seen.merged && covered_inodes_.contains({*seen.merged, name}));
      if (!is_covered && folder.path.size() + name.size() <= kLongestPath) CompareEntry(folder, name);
    }
  }

  void CompareEntry(const Folder& folder, const std::string& name) {
    const auto before = StatusAt(folder.lower, name);
    auto after = StatusAt(folder.merged, name);
    // Pipes and sockets are not worth keeping.
    if (after && !S_ISREG(after->st_mode) && !S_ISDIR(after->st_mode) && !S_ISLNK(after->st_mode))
      after.reset();

    Change change{folder.path + name, FileState::Of(before), FileState::Of(after)};
    change.after.stamp.clear();
    const bool is_file = after && !S_ISDIR(after->st_mode);
    if (change.before.mode != change.after.mode ||
        (is_file && !IsSame(folder.merged, folder.lower, name, change))) {
      change.contested = before && !S_ISDIR(before->st_mode) && Nanoseconds(before->st_ctim) >= started_ns_;
      if (is_file && !Keep(folder.merged, name, *after, change)) return;
      changes.push_back(change);
    }
    if (!S_ISDIR(change.before.mode) && !S_ISDIR(change.after.mode)) return;
    Compare({*FolderAt(folder.upper, name), *FolderAt(folder.merged, name), *FolderAt(folder.lower, name),
             change.path + "/"});
  }

  static bool IsSame(int source, int old, const std::string& name, const Change& change) {
    if (change.before.size != change.after.size) return false;
    if (S_ISLNK(change.after.mode)) return ReadLinkAt(source, name) == ReadLinkAt(old, name);
    const Fd left = OpenBeneath(source, name, O_RDONLY | O_NONBLOCK);
    const Fd right = OpenBeneath(old, name, O_RDONLY | O_NONBLOCK);
    return left && right && HaveSameBytes({*left, 0, change.after.size}, {*right, 0, change.before.size});
  }

  // Returns false if it is one that the caller cannot read.
  bool Keep(int source, const std::string& name, const struct stat& status, Change& change) {
    // A file with a thousand names is stored once.
    const auto [kept, is_new] = offsets_.try_emplace({status.st_dev, status.st_ino}, end_);
    change.offset = kept->second;
    if (!is_new) return true;
    if (S_ISLNK(status.st_mode)) {
      Check(lseek(contents_, static_cast<off_t>(end_), SEEK_SET), "store the changes");
      WriteAll(contents_, ReadLinkAt(source, name), "the changes");
    } else if (const Fd file = OpenBeneath(source, name, O_RDONLY | O_NONBLOCK)) {
      CopyExtent({*file, 0, change.after.size}, contents_, end_);
    } else {
      offsets_.erase(kept);
      return false;
    }
    end_ += change.after.size;
    return true;
  }

  int64_t started_ns_;
  std::set<std::string> covered_;
  std::set<std::pair<Inode, std::string>> covered_inodes_;  // With the names, as they may have other links.
  int contents_;
  uint64_t end_ = 0;
  std::map<std::pair<dev_t, ino_t>, uint64_t> offsets_;
};

Captured CountChanges(const std::vector<Change>& changes) {
  Captured count;
  uint64_t folders = 0;
  for (const Change& change : changes) {
    if (!IsInGitDir(change.path)) {
      ++(change.IsFolderOnly() ? folders : count.files);
    } else if (!change.path.ends_with("/index")) {  // `git status` rewrites that.
      count.git = true;
    }
  }
  if (count.files == 0) count.files = folders;
  return count;
}

}  // namespace

Captured Capture(const UncapturedChanges& run, const std::vector<OverlayViews>& trees, int list,
                 int contents) {
  Capturer capturer(run, contents);
  for (const OverlayViews& tree : trees) capturer.Add(tree, &tree == trees.data() ? "" : ".git/");
  const Captured count = CountChanges(capturer.changes);
  if (count.files == 0 && !count.git) return count;

  capturer.Finish();
  WriteAll(list, Serialized(Changes{run.workspace, run.git_dir, std::move(capturer.changes)}), "the changes");
  Check(fdatasync(list), "store the changes");
  return count;
}

}  // namespace cordon::launcher
