#include "common/stored/folder_archive.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/sys/tree_walk.h"

namespace cordon {
namespace {

constexpr uint64_t kSizeDigits = 16;

// As paths from `folder`, with a slash first.
std::set<std::string> MountPointsBelow(const fs::path& folder) {
  std::set<std::string> paths;
  for (const MountEntry& mount : ListMounts()) {
    if (mount.path != folder && IsWithin(mount.path, folder))
      paths.insert(mount.path.native().substr(folder.native().size()));
  }
  return paths;
}

class ArchiveWriter {
 public:
  explicit ArchiveWriter(const std::function<void(std::string_view)>& write) : write_(&write) {}

  void Add(int folder, const std::string& name, const std::string& path) {
    const auto status = StatusAt(folder, name);
    if (!status && errno == ENOENT) return;
    if (!status) Check(-1, "save {}", path);
    SavedFile saved = SavedFile::Describe(folder, name, path, *status);
    if (S_ISREG(saved.mode) || S_ISDIR(saved.mode)) {
      const Fd file = OpenBeneath(folder, name, O_RDONLY | O_NONBLOCK);
      if (!file && errno == ENOENT) return;
      Check(*file, "save {}", path);
      if (S_ISREG(saved.mode)) saved.contents = ContentsOf(*file, *status);
    }
    if (saved.mode != 0) list_.files.push_back(std::move(saved));
  }

  void Finish() const {
    if (list_.files.empty()) return;
    const std::string text = Serialized(list_);
    (*write_)(fmt::format("{}{:0{}}", text, text.size(), kSizeDigits));
  }

 private:
  Packed ContentsOf(int file, const struct stat& status) {
    if (const auto linked = linked_.find(status.st_ino); linked != linked_.end()) return linked->second;
    Packed packed = ReadBlocks({file, 0, static_cast<uint64_t>(status.st_size)}, *write_);
    if (packed.size == 0) (*write_)("\n");  // Files that start at one offset are hard links.
    packed.offset = std::exchange(end_, end_ + std::max<uint64_t>(packed.size, 1));
    if (status.st_nlink > 1) linked_[status.st_ino] = packed;
    return packed;
  }

  const std::function<void(std::string_view)>* write_;
  SavedFiles list_;
  std::map<ino_t, Packed> linked_;
  uint64_t end_ = 0;
};

void WriteTree(int top, const std::set<std::string>& left_out,
               const std::function<void(std::string_view)>& write) {
  ArchiveWriter writer(write);
  TreeWalk{[&](int below, const std::string& path, std::vector<FolderEntry>& entries) {
    std::erase_if(entries,
                  [&](const FolderEntry& entry) { return left_out.contains(path + "/" + entry.name); });
    for (const FolderEntry& entry : entries) writer.Add(below, entry.name, path + "/" + entry.name);
  }}.From(top);
  writer.Finish();
}

void TakeRoom(uint64_t& room, uint64_t size) {
  errno = EFBIG;
  if (size > room) Check(-1, "fit the run's files");
  room -= size;
}

}  // namespace

SavedFiles ListOfArchive(int archive, uint64_t longest) {
  const uint64_t size = StatusOf(archive).st_size;
  if (size == 0) return {};
  const uint64_t list_end = size - std::min(size, kSizeDigits);
  const uint64_t list_size =
      std::strtoull(TextOf(Extent{archive, list_end, size - list_end}).c_str(), nullptr, 10);
  if (list_size > longest) Fail("the list of saved files is longer than {}", FormatSize(longest));
  if (list_size > list_end) Fail(Code::kDamaged, "the list of saved files is damaged");
  return Deserialized<SavedFiles>(TextOf(Extent{archive, list_end - list_size, list_size}));
}

void WriteArchive(const fs::path& folder, const std::function<void(std::string_view)>& write) {
  WriteTree(*Open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW), MountPointsBelow(folder), write);
}

void WriteArchive(int folder, int archive, uint64_t limit) {
  WriteTree(folder, {}, [&](std::string_view bytes) {
    TakeRoom(limit, bytes.size());
    WriteSparsely(archive, bytes);
  });
}

void UnpackArchive(int archive, int folder, uint64_t limit) {
  const SavedFiles list = ListOfArchive(archive);
  TakeRoom(limit, list.ContentBytes());
  RestoreFiles(list, PathOf(folder), Owners::kOurs, [&](const std::string& /*pack*/) { return archive; });
}

void UnpackArchive(int archive, const fs::path& folder, Owners owners) {
  SavedFiles list = ListOfArchive(archive);
  // A cache or a project that is mounted there is not the snapshot's, and the way to it stays a folder.
  const std::set<std::string> mounted = MountPointsBelow(folder);
  std::erase_if(list.files, [&](const SavedFile& saved) {
    return std::ranges::any_of(mounted, [&](const std::string& mount) {
      return IsWithin(saved.path, mount) || (IsWithin(mount, saved.path) && !S_ISDIR(saved.mode));
    });
  });
  RestoreFiles(list, folder, owners, [&](const std::string& /*pack*/) { return archive; });
}

}  // namespace cordon
