#include "client/saved/snapshot_store.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "client/git/scratch_repository.h"
#include "client/workspace/project.h"
#include "client/workspace/system_base.h"
#include "common/base/text.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

fs::path NamedFolder(const Instance& instance, const std::string& name) {
  if (name.empty() || name.size() > 64 || !IsMadeOf(name, "._-") || std::isalnum(name.front()) == 0)
    Fail("\"{}\" cannot name a snapshot; use up to 64 letters, digits, dots, dashes and underscores", name);
  return SnapshotsFolder(instance) / name;
}

// Under another name, so that one which is half removed is never taken for a whole one.
void Discard(const Instance& instance, const fs::path& folder) {
  const fs::path doomed = DraftsFolder(instance) / RandomHex(8);
  const int64_t bytes = SpaceBelow(folder);
  fs::rename(folder, doomed);
  AddSnapshotBytes(instance, -bytes);
  RemoveTree(doomed);
}

Fd OpenNamed(const fs::path& folder) {
  if (!fs::exists(folder)) {
    Fail(Code::kNotFound, "you have no snapshot named {}; `cordon snapshot ls` lists them",
         folder.filename().native());
  }
  return Open(folder, O_RDONLY | O_DIRECTORY);
}

[[noreturn]] void FailAsTaken(const fs::path& folder) {
  Fail(Code::kConflict, "you have a snapshot named {0}; choose another name, or: cordon snapshot rm {0}",
       folder.filename().native());
}

}  // namespace

void SaveChanges(const KeptChanges& kept, const Policy& policy, const fs::path& folder, SnapshotNote& note) {
  std::string layers;
  for (const KeptTree& tree : kept.trees()) {
    if (tree.tree().layers.empty())
      Fail("the run's changes are from release 0.1, and have no base; apply them");
    if (!tree.damaged().empty())
      Fail(Code::kDamaged, "the run's changes to {} were lost with its disk", FirstFew(tree.damaged(), 5));
    for (const Layer& layer : tree.tree().layers) layers += fs::path(layer.path).filename().native() + "\n";
  }
  WriteFile(folder / kSnapshotsLayers, layers, 0600);
  CopyWhole(kept.list_file(), folder / snapshot_file::kChanges[0]);
  CopyWhole(kept.contents_file(), folder / snapshot_file::kChanges[1]);
  note.workspace = policy.workspace.path;
  note.shown = policy.workspace.show;
}

SnapshotDraft::SnapshotDraft(const Instance& instance, const std::string& name)
    : SnapshotDraft(instance, Place{NamedFolder(instance, name)}) {}

SnapshotDraft::SnapshotDraft(const Instance& instance, const PausedRun& run)
    : SnapshotDraft(instance, Place{PausedFolder(instance) / run.id}) {}

SnapshotDraft::SnapshotDraft(const Instance& instance, Place place)
    : instance_(instance), named_(std::move(place.folder)), folder_(DraftsFolder(instance) / RandomHex(8)) {
  MakeProjectsFolder(instance);
  if (fs::exists(named_)) FailAsTaken(named_);
  fs::create_directories(SnapshotsFolder(instance));
  fs::create_directory(PausedFolder(instance));
  MakeFolder(folder_.parent_path(), 0700);
  if (SweepDrafts(instance)) SweepProjects(instance);
  const Fd turn = Lock(folder_.parent_path());
  MakeFolder(folder_, 0700);
  lock_ = Lock(folder_);
}

SnapshotDraft::~SnapshotDraft() {
  BestEffort([this] {
    const bool held_base = fs::exists(folder_ / SystemBase::kNote);
    RemoveTree(folder_);
    if (held_base) SweepProjects(instance_);
  });
}

void SnapshotDraft::Publish(SnapshotNote note) {
  std::map<std::string, std::string> checksums;
  fs::remove(folder_ / snapshot_file::kNote);
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder_)) {
    if (file.is_directory() || file.path() == folder_ / SystemBase::kNote) continue;
    checksums[file.path().lexically_relative(folder_)] = ChecksumOfFile(file);
  }
  const SystemBase base = SystemBase::Of(folder_).value_or(SystemBase());
  note.bytes = SpaceBelow(folder_) + base.bytes;
  if (note.is_imported && (note.checksums != checksums || note.system_base != base.fingerprint))
    Fail(Code::kDamaged, "the snapshot is damaged, as its files do not match their checksums");
  note.checksums = std::move(checksums);
  note.system_base = base.fingerprint;
  WriteFile(folder_ / snapshot_file::kNote, Serialized(note), 0600);
  Check(syncfs(*lock_), "store the snapshot");
  const int renamed = renameat2(AT_FDCWD, folder_.c_str(), AT_FDCWD, named_.c_str(), RENAME_NOREPLACE);
  if (renamed < 0 && errno == EEXIST) FailAsTaken(named_);
  Check(renamed, "store the snapshot");
  Check(fsync(*Open(named_.parent_path(), O_RDONLY)), "store the snapshot");
  AddSnapshotBytes(instance_, SpaceBelow(named_));
}

StoredSnapshot::StoredSnapshot(const Instance& instance, const std::string& name)
    : StoredSnapshot(name, NamedFolder(instance, name)) {}

StoredSnapshot::StoredSnapshot(const Instance& instance, const PausedRun& run)
    : StoredSnapshot("of run " + run.id, PausedFolder(instance) / run.id) {}

void StoredSnapshot::RemovePaused(const Instance& instance, const std::string& id) {
  const Fd lock = Lock(PausedFolder(instance) / id);  // Or a new draft would clear it away beside us.
  Discard(instance, PausedFolder(instance) / id);
}

StoredSnapshot::StoredSnapshot(std::string name, fs::path folder)
    : name_(std::move(name)), folder_(std::move(folder)), lock_(OpenNamed(folder_)) {
  if (!TryLock(*lock_, LOCK_SH, After(kReplyLimit)))
    Fail(Code::kConflict, "the snapshot {} is being removed", name_);
  note_ = Deserialized<SnapshotNote>(ReadFile(folder_ / snapshot_file::kNote));
}

std::vector<std::string> StoredSnapshot::Names(const Instance& instance) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::path& folder : fs::directory_iterator(SnapshotsFolder(instance), absent))
    names.push_back(folder.filename());
  std::ranges::sort(names);
  return names;
}

void StoredSnapshot::Remove(const Instance& instance, const std::string& name) {
  const fs::path folder = NamedFolder(instance, name);
  const Fd lock = OpenNamed(folder);
  if (!TryLock(*lock, LOCK_EX, After(kReplyLimit)))
    Fail(Code::kConflict, "a run is starting from {}, or it is being exported; try again after that", name);
  Discard(instance, folder);
  SweepProjects(instance);
}

PolicyLayer StoredSnapshot::NeededPolicy(const fs::path& callers_folder) const {
  PolicyLayer layer{callers_folder};
  if (note_.root) layer.flags["root"] = {""};
  // A stranger's snapshot could name any folder of the caller's as its image.
  if (!note_.image.empty() && !note_.is_imported) layer.flags["image"] = {note_.image};
  if (!note_.workspace.empty()) layer.flags["workspace"] = {note_.workspace};
  return layer;
}

void StoredSnapshot::RequireFit(const Policy& policy) const {
  if (note_.root && !policy.root) Fail("the snapshot {} has a system, so the run needs --root", name_);
  if (!note_.image.empty() && policy.image.empty()) {
    Fail("the snapshot {} was made on the image {}; if you trust that, give it with --image", name_,
         note_.image);
  }
  if (!note_.is_imported && !note_.image.empty() && policy.image != note_.image)
    Fail("the snapshot {} was made on the image {}, and cannot go on another", name_, note_.image);
  for (const std::string& glob : note_.shown) {
    if (std::ranges::count(policy.workspace.show, glob) == 0) {
      Fail("the base of the snapshot {} has secret files; to show them to this run too, give --show {}",
           name_, ShellWords({glob}));
    }
  }
  if (note_.root && note_.image.empty() && !policy.image.empty())
    Fail("the snapshot {} has changes to the host's own /usr, so it cannot go on an image", name_);
}

void StoredSnapshot::VerifyMemory() const {
  for (const auto& [path, checksum] : note_.checksums) {
    const bool is_memory = IsWithin(path, snapshot_file::kMemory) || path == snapshot_file::kInit;
    if (is_memory && ChecksumOfFile(folder_ / path) != checksum)
      Fail(Code::kCannotRestore, "the saved memory is damaged, as {} does not match its checksum", path);
  }
}

std::vector<Fd> StoredSnapshot::OpenMemory() const {
  std::vector<Fd> files;
  for (const char* name : {snapshot_file::kMemory, snapshot_file::kInit})
    files.push_back(Open(folder_ / name, O_RDONLY));
  for (const auto& [name, inside] : guest::kOwnFolders) {
    if (std::ranges::count(note_.memory->image.folders, name) > 0)
      files.push_back(Open(folder_ / name, O_RDONLY));
  }
  return files;
}

std::vector<Fd> StoredSnapshot::OpenChanges() const {
  std::vector<Fd> files;
  if (!fs::exists(folder_ / snapshot_file::kChanges[0])) return files;
  for (const char* name : snapshot_file::kChanges) files.push_back(Open(folder_ / name, O_RDONLY));
  return files;
}

}  // namespace cordon::client
