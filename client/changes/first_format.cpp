#include "client/changes/first_format.h"

#include <map>

#include "client/views/tree_view.h"
#include "common/protocol/document.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

struct StampedState {
  uint32_t mode = 0;
  uint64_t size = 0;
  std::string stamp;
};
CORDON_FIELDS(StampedState, mode, size, stamp)

struct StampedChange {
  std::string path;
  StampedState before;
  StampedState after;
  uint64_t offset = 0;
  bool contested = false;
};
CORDON_FIELDS(StampedChange, path, before, after, offset, contested)

struct StampedChanges {
  std::string workspace;
  std::string git_dir;  // If set, paths below .git/ are below this instead.
  std::vector<StampedChange> changes;
};
CORDON_FORMAT(StampedChanges, ("changes", 2), workspace, git_dir, changes)

std::string FirstFormatStampOf(const struct stat& status) {
  const timespec changed = status.st_nlink == 1 ? status.st_ctim : timespec{};
  return fmt::format("{}:{}.{}:{}.{}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     changed.tv_sec, changed.tv_nsec);
}

class Migration {
 public:
  explicit Migration(int contents) : contents_(contents), size_(StatusOf(contents).st_size) {}

  Change Migrate(const StampedChange& old, const std::string& path, const Folder* folder) {
    Change change{path, {old.before.mode, old.before.size}, {old.after.mode, old.after.size}, old.offset};
    if (!S_ISREG(old.before.mode) && !S_ISDIR(old.before.mode) && !S_ISLNK(old.before.mode))
      change.before = {};
    if (change.after.HasContent()) {
      change.damaged = old.offset > size_ || old.after.size > size_ - old.offset;
      std::string& checksum = checksums_[{old.offset, old.after.size}];
      if (checksum.empty() && !change.damaged)
        checksum = Checksum(Extent{contents_, old.offset, old.after.size});
      change.after.checksum = checksum;
      // Only hard links shared their content.
      if (old.after.size > 0) change.link_group = old.offset + 1;
    }
    if (!change.before.HasContent()) return change;
    const auto now = folder && IsPlainPath(path) ? folder->Status(path) : std::nullopt;
    change.contested = old.contested || !now || FirstFormatStampOf(*now) != old.before.stamp;
    if (!change.contested) change.before = DiskView(folder).At(path).state;
    return change;
  }

 private:
  int contents_;
  uint64_t size_;
  std::map<std::pair<uint64_t, uint64_t>, std::string> checksums_;
};

}  // namespace

Changes ReadChanges(std::string_view list, int contents,
                    const std::function<std::optional<Folder>(const std::string&)>& open_folder) {
  if (list.contains('\n')) return Changes::Parse(list);
  const Document document = Document::Parse(list);
  if (document.version > 2) return Changes::Parse(list);
  const auto old = document.As<StampedChanges>();
  Changes changes{{{{old.workspace}}}};
  if (!old.git_dir.empty()) changes.trees.push_back({{.path = old.git_dir, .is_repository = true}});
  std::vector<std::optional<Folder>> folders;
  folders.reserve(changes.trees.size());
  for (const TreeChanges& changed : changes.trees) folders.push_back(open_folder(changed.tree.path));
  Migration migration(contents);
  for (const StampedChange& change : old.changes) {
    const size_t tree = !old.git_dir.empty() && change.path.starts_with(".git/") ? 1 : 0;
    changes.trees[tree].changes.push_back(
        migration.Migrate(change, change.path.substr(tree * 5), folders[tree] ? &*folders[tree] : nullptr));
  }
  return Changes::Parse(changes.Serialize());  // Which checks the paths.
}

}  // namespace cordon::client
