#include "launcher/inspector/capture.h"

#include <unistd.h>

#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/stored/changes.h"
#include "common/sys/checksum.h"

namespace cordon::launcher {
namespace {

constexpr size_t kLongestPath = 4000;  // Nothing could open a longer one in the workspace.
// A file of this size that the base has under another name is not stored again.
constexpr uint64_t kLargeFile = 64 * kKiB;

Fd FolderAt(int parent, const std::string& path) {
  return parent < 0 ? Fd() : OpenBeneath(parent, path, O_RDONLY | O_DIRECTORY);
}

Fd FileAt(int folder, const std::string& path) { return OpenBeneath(folder, path, O_RDONLY | O_NONBLOCK); }

// An overlay lists a lower file under its own inode number, though it may put the layer's in the high bits.
using Inode = uint32_t;

// The file of contents. Each content is stored once.
class ContentStore {
 public:
  explicit ContentStore(int file) : file_(file) {}

  void Add(int folder, const std::string& path, Change& change) {
    const auto [stored, is_new] = offsets_.try_emplace(change.after.checksum, end_);
    change.offset = stored->second;
    if (!is_new) return;
    if (S_ISLNK(change.after.mode)) {
      Check(lseek(file_, static_cast<off_t>(end_), SEEK_SET), "store the changes");
      WriteAll(file_, ReadLinkAt(folder, path), "the changes");
    } else {
      CopyExtent({Check(*FileAt(folder, path), "read a changed file"), 0, change.after.size}, file_, end_);
    }
    end_ += change.after.size;
  }

  void Finish() const { Check(ftruncate(file_, static_cast<off_t>(end_)), "store the changes"); }

 private:
  int file_;
  uint64_t end_ = 0;
  std::map<std::string, uint64_t> offsets_;
};

// One folder in each view. A descriptor is negative if that view has no such folder.
struct Folder {
  int upper;
  int merged;
  int lower;
  std::string path;  // Empty, or with a final slash.
  bool is_live;
};

// Overlayfs marks renamed and replaced folders with attributes that only root can read. So those show here
// by their effect: an entry that is not in the upper layer, yet is not the base's of that path.
class TreeCapture {
 public:
  TreeCapture(const UncapturedChanges& run, const Tree& tree, const OverlayViews& views,
              ContentStore& contents)
      : run_(&run),
        contents_(&contents),
        live_(tree.live.begin(), tree.live.end()),
        masked_(tree.masked.begin(), tree.masked.end()) {
    FindMaskedInodes(*views.lower);
    Compare({*views.upper, *views.merged, *views.lower, "", tree.layers.empty()});
    for (Change& change : changes) {
      if (change.after.size < kLargeFile || change.damaged) continue;
      const auto source = sources_.find(change.after.checksum);
      if (source == sources_.end()) {
        contents.Add(*views.merged, change.path, change);
      } else {
        change.source = source->second;
      }
    }
  }

  std::vector<Change> changes;

 private:
  struct Sightings {
    std::optional<Inode> lower;
    std::optional<Inode> merged;
    bool in_upper = false;
  };

  // By inode and name, since a hard link under another name is not masked.
  void FindMaskedInodes(int lower) {
    std::set<std::string> parents;
    for (const std::string& path : masked_) parents.insert(path.substr(0, path.rfind('/') + 1));
    for (const std::string& parent : parents) {
      for (const FolderEntry& entry : ListFolder(*FolderAt(lower, parent))) {
        if (masked_.contains(parent + entry.name))
          masked_inodes_.emplace(static_cast<Inode>(entry.inode), entry.name);
      }
    }
  }

  void Compare(const Folder& folder) {
    std::map<std::string, Sightings> names;
    // Lower first: a file that the user makes in between must not look as if the run had removed it.
    for (const FolderEntry& entry : ListFolder(folder.lower))
      names[entry.name].lower = static_cast<Inode>(entry.inode);
    for (const FolderEntry& entry : ListFolder(folder.merged))
      names[entry.name].merged = static_cast<Inode>(entry.inode);
    for (const FolderEntry& entry : ListFolder(folder.upper)) names[entry.name].in_upper = true;

    for (const auto& [name, seen] : names) {
      if (!seen.in_upper && seen.lower == seen.merged) continue;
      // A masked file stays where it is, whatever is done to the folders around it.
      const bool is_masked = seen.merged ? !seen.in_upper && masked_inodes_.contains({*seen.merged, name})
                                         : masked_.contains(folder.path + name);
      if (is_masked) continue;
      if (folder.path.size() + name.size() <= kLongestPath) {
        CompareEntry(folder, name);
      } else if (seen.merged) {
        changes.push_back({.path = folder.path + name, .after = {S_IFDIR}, .damaged = true});
      }
    }
  }

  void CompareEntry(const Folder& folder, const std::string& name) {
    const auto before = StatusAt(folder.lower, name);
    const auto after = StatusAt(folder.merged, name);
    const bool is_lost = !after && errno != ENOENT && folder.merged >= 0;
    Change change{folder.path + name, StateOf(folder.lower, name, before),
                  StateOf(folder.merged, name, after)};
    if (change.before.size >= kLargeFile && !folder.is_live)
      sources_.emplace(change.before.checksum, change.path);

    if (is_lost || !change.before.IsSame(change.after)) {
      change.contested =
          folder.is_live && change.before.HasContent() && Nanoseconds(before->st_ctim) >= run_->started_ns;
      change.damaged = is_lost;
      if (change.after.HasContent()) Describe(folder.merged, name, *after, change);
      changes.push_back(change);
    }
    if (is_lost || (!change.before.IsFolder() && !change.after.IsFolder())) return;
    const Fd merged = FolderAt(folder.merged, name);
    const Fd lower = FolderAt(folder.lower, name);
    // Or all that the folder holds would count as removed.
    if (change.after.IsFolder() && !merged && lower) Fail(Code::kDamaged, "a changed folder cannot be read");
    Compare({*FolderAt(folder.upper, name), *merged, *lower, change.path + "/",
             folder.is_live || live_.contains(change.path)});
  }

  FileState StateOf(int folder, const std::string& name, const std::optional<struct stat>& status) {
    FileState state = FileState::Of(status);
    if (S_ISLNK(state.mode)) state.checksum = Checksum(ReadLinkAt(folder, name));
    if (!S_ISREG(state.mode)) return state;
    // A file with a thousand names is read once.
    std::string& known = status->st_nlink > 1 ? checksums_[IdentityOf(*status)] : state.checksum;
    try {
      if (const Fd file = known.empty() ? FileAt(folder, name) : Fd())
        known = Checksum(Extent{*file, 0, state.size});
    } catch (const Error&) {
      known.clear();  // The caller marks it as damaged.
    }
    state.checksum = known;
    return state;
  }

  void Describe(int folder, const std::string& name, const struct stat& status, Change& change) {
    change.modified_ns = Nanoseconds(status.st_mtim);
    if (status.st_nlink > 1)
      change.link_group = link_groups_.try_emplace(IdentityOf(status), link_groups_.size() + 1).first->second;
    change.damaged =
        change.after.checksum.empty() || (run_->has_lost_writes && S_ISREG(status.st_mode) &&
                                          status.st_size > 0 && !change.before.HasSameContent(change.after) &&
                                          lseek(*FileAt(folder, name), 0, SEEK_HOLE) < status.st_size);
    if (!change.damaged && change.after.size < kLargeFile) contents_->Add(folder, name, change);
  }

  // The two views may give one inode number to different versions of a file.
  using Identity = std::tuple<dev_t, ino_t, int64_t, off_t>;
  static Identity IdentityOf(const struct stat& status) {
    return {status.st_dev, status.st_ino, Nanoseconds(status.st_ctim), status.st_size};
  }

  const UncapturedChanges* run_;
  ContentStore* contents_;
  std::set<std::string> live_;
  std::set<std::string> masked_;
  std::set<std::pair<Inode, std::string>> masked_inodes_;
  std::map<std::string, std::string> sources_;  // The base's paths, by checksum.
  std::map<Identity, std::string> checksums_;
  std::map<Identity, uint64_t> link_groups_;
};

Captured Summarise(const Changes& all) {
  Captured summary{.fingerprint = all.Fingerprint()};
  uint64_t folders = 0;
  for (const auto& [tree, changes] : all.trees) {
    for (const Change& change : changes) {
      if (!tree.is_repository && !IsInGitDir(change.path)) {
        ++(change.IsFolderOnly() ? folders : summary.files);
      } else if (!IsGitIndex(tree, change.path)) {
        summary.git = true;
      }
    }
  }
  if (summary.files == 0) summary.files = folders;
  return summary;
}

}  // namespace

Captured Capture(const UncapturedChanges& run, const std::vector<OverlayViews>& trees, int list,
                 int contents) {
  ContentStore store(contents);
  Changes all;
  for (size_t i = 0; i < trees.size(); ++i) {
    all.trees.push_back(
        {run.trees.at(i), std::move(TreeCapture(run, run.trees.at(i), trees[i], store).changes)});
  }
  Captured summary = Summarise(all);
  store.Finish();
  WriteAll(list, all.Serialize(), "the changes");
  if (summary.IsEmpty()) return summary;
  for (const int file : {contents, list}) Check(fdatasync(file), "store the changes");
  return summary;
}

}  // namespace cordon::launcher
