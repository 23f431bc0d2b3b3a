#include "launcher/inspector/capture.h"

#include <sys/xattr.h>

#include <algorithm>
#include <set>

#include <climits>

#include "common/base/error.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr size_t kLongestPath = 4000;  // Nothing could open a longer one in the workspace.

std::string OverlayMark(int folder, const char* name) {
  std::string value(PATH_MAX, '\0');
  value.resize(std::max<ssize_t>(fgetxattr(folder, name, value.data(), value.size()), 0));
  return value;
}

Fd FolderAt(int parent, const std::string& path) {
  return parent < 0 ? Fd() : OpenBeneath(parent, path, O_RDONLY | O_DIRECTORY);
}

// One folder as the run left it, and as it was. A descriptor is negative if there is no such folder.
struct Sides {
  int upper;
  int base;  // The lower folder that shows through. After a rename, it is not `old`.
  std::string base_path;
  int old;
  std::string path;  // Empty, or with a final slash.
};

class Capturer {
 public:
  Capturer(const Unsettled& run, const fs::path& folder)
      : run_(&run),
        covered_(run.covered.begin(), run.covered.end()),
        contents_(Open(folder / stored::kContents, O_WRONLY | O_CREAT | O_TRUNC, 0600)) {}

  std::vector<Change> changes;

  void Add(const Layers& tree) {
    const Fd lower = Open(tree.lower, O_RDONLY | O_DIRECTORY);
    lower_ = *lower;
    prefix_ = tree.prefix;
    Compare({*Open(tree.upper, O_RDONLY | O_DIRECTORY), *lower, prefix_, *lower, prefix_});
  }

  void Finish() {
    Check(ftruncate(*contents_, static_cast<off_t>(end_)), "store the changes");
    Check(fdatasync(*contents_), "store the changes");
  }

 private:
  void Compare(const Sides& sides) {
    std::set<std::string> names;
    const bool is_in_place = sides.base >= 0 && sides.base_path == sides.path;
    for (const int folder : {sides.upper, is_in_place ? -1 : sides.base, is_in_place ? -1 : sides.old}) {
      for (FolderEntry& entry : ListFolder(folder)) names.insert(std::move(entry.name));
    }
    for (const std::string& name : names) {
      // A hidden file stays where it is, whatever is done to the folders around it.
      const bool is_covered = covered_.contains(sides.path + name) ||
                              (sides.base >= 0 && covered_.contains(sides.base_path + name));
      if (!is_covered && sides.path.size() + name.size() <= kLongestPath) CompareEntry(sides, name);
    }
  }

  void CompareEntry(const Sides& sides, const std::string& name) {
    const auto before = StatusAt(sides.old, name);
    auto after = StatusAt(sides.upper, name);
    const int source = after ? sides.upper : sides.base;
    if (!after) after = StatusAt(sides.base, name);
    // A whiteout is a device. Pipes and sockets are not worth keeping.
    if (after && !S_ISREG(after->st_mode) && !S_ISDIR(after->st_mode) && !S_ISLNK(after->st_mode))
      after.reset();

    Change change{sides.path + name, FileState::Of(before), FileState::Of(after)};
    change.after.stamp.clear();
    const bool is_file = after && !S_ISDIR(after->st_mode);
    if (change.before.mode != change.after.mode || (is_file && !IsSame(source, sides.old, name, change))) {
      change.contested =
          before && !S_ISDIR(before->st_mode) &&
          (before->st_ctim.tv_sec * 1'000'000'000) + before->st_ctim.tv_nsec >= run_->started_ns;
      if (is_file && !Keep(source, name, *after, change)) return;
      changes.push_back(change);
    }
    if (S_ISDIR(change.before.mode) || S_ISDIR(change.after.mode))
      Descend(sides, name, S_ISDIR(change.after.mode));
  }

  void Descend(const Sides& sides, const std::string& name, bool still_there) {
    const Fd upper = FolderAt(sides.upper, name);
    const std::string moved = OverlayMark(*upper, "trusted.overlay.redirect");
    const bool shows_through = still_there && OverlayMark(*upper, "trusted.overlay.opaque") != "y";
    const bool from_top = moved.starts_with('/');
    const std::string origin = moved.empty() ? name : moved.substr(from_top ? 1 : 0);
    const Fd base = shows_through ? FolderAt(from_top ? lower_ : sides.base, origin) : Fd();
    const Fd old = FolderAt(sides.old, name);
    Compare({*upper, *base, (from_top ? prefix_ : sides.base_path) + origin + "/", *old,
             sides.path + name + "/"});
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
      Check(lseek(*contents_, static_cast<off_t>(end_), SEEK_SET), "store the changes");
      WriteAll(*contents_, ReadLinkAt(source, name), "the changes");
    } else if (const Fd file = OpenBeneath(source, name, O_RDONLY | O_NONBLOCK)) {
      CopyExtent({*file, 0, change.after.size}, *contents_, end_);
    } else {
      offsets_.erase(kept);
      return false;
    }
    end_ += change.after.size;
    return true;
  }

  const Unsettled* run_;
  std::set<std::string> covered_;
  Fd contents_;
  uint64_t end_ = 0;
  std::map<std::pair<dev_t, ino_t>, uint64_t> offsets_;
  int lower_ = -1;
  std::string prefix_;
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

Captured Capture(const std::vector<Layers>& trees, const Unsettled& run, const fs::path& folder) {
  Captured count;
  if (!std::ranges::all_of(trees, [](const Layers& tree) { return fs::is_empty(tree.upper); })) {
    Capturer capturer(run, folder);
    for (const Layers& tree : trees) capturer.Add(tree);
    count = CountChanges(capturer.changes);
    if (count.files > 0 || count.git) {
      capturer.Finish();
      ReplaceFile(folder / stored::kChanges, Encode(Changes{.workspace = run.workspace,
                                                            .git_dir = run.git_dir,
                                                            .changes = std::move(capturer.changes)}));
      Check(fdatasync(*Open(folder / stored::kChanges, O_RDONLY)), "store the changes");
    } else {
      fs::remove(folder / stored::kContents);
    }
  }
  fs::remove(folder / stored::kUnsettled);
  return count;
}

}  // namespace cordon::launcher
