#include "client/session/snapshots.h"

#include <unistd.h>

#include <algorithm>

#include "client/changes/kept_changes.h"
#include "client/saved/saved_run.h"
#include "client/session/copy.h"
#include "client/session/records.h"
#include "common/base/text.h"
#include "common/stored/folder_archive.h"

namespace cordon::client {
namespace {

// An export is this line, a line with the note's size, the note, and then each file in the note's order,
// after a line with its size.
constexpr std::string_view kExportHeader = "cordon snapshot 1";
constexpr uint64_t kLargestNote = 64 * kMiB;

Policy PolicyOf(const Instance& instance, const StoredRun& run) {
  const std::vector<json::value> record = ResultOf(ReadRecord(instance, run.id));
  return Decode<Policy>(Field(record.at(0), "policy"));
}

void SaveChanges(const KeptChanges& kept, const fs::path& folder) {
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
}

// A sandbox could send for ever, and a sparse file may be of any size.
std::function<void(std::string_view)> BoundedWriter(const fs::path& archive, const Policy& policy) {
  return [file = std::make_shared<Fd>(Open(archive, O_WRONLY | O_CREAT, 0600)),
          room = 2 * policy.limits.disk](std::string_view bytes) mutable {
    if (bytes.size() > room)
      Fail("the run's files come to more than twice its --disk; remove its sparse files");
    room -= bytes.size();
    WriteSparsely(**file, bytes);
  };
}

void SaveLiveFolders(const Instance& instance, const Environment& environment, const StoredRun& run,
                     const Policy& policy, const fs::path& folder) {
  for (const auto& [name, inside] : snapshot_file::kArchives) {
    if (inside == std::string_view(guest::kWork) && !policy.workspace.path.empty()) continue;
    RunToEnd(ArchiveFromRun(instance, environment, run.id, inside, BoundedWriter(folder / name, policy)));
  }
}

bool IsExported(const std::string& path) {
  const std::string name = fs::path(path).filename();
  return std::ranges::any_of(snapshot_file::kArchives,
                             [&](const auto& archive) { return path == archive.first; }) ||
         (path == fmt::format("{}/{}", snapshot_file::kSystem, name) && IsPlainPath(name) &&
          IsMadeOf(name, "."));
}

class ExportReader {
 public:
  explicit ExportReader(int stream) : stream_(stream) {}

  void Take(uint64_t size, const std::function<void(std::string_view)>& take) const {
    for (std::string block; size > 0; size -= block.size()) {
      block.resize(std::min(size, 64 * kKiB));
      block.resize(Check(read(stream_, block.data(), block.size()), "read the snapshot"));
      if (block.empty()) Fail(Code::kDamaged, "the file is cut short, or is no snapshot");
      take(block);
    }
  }

  std::string Line() const {
    std::string line;
    while (!line.ends_with('\n') && line.size() < 32) Take(1, [&](std::string_view byte) { line += byte; });
    return line.substr(0, line.size() - 1);
  }

  uint64_t Size() const {
    const std::string line = Line();
    if (line.empty() || line.size() > 18 || line.find_first_not_of("0123456789") != std::string::npos)
      Fail(Code::kDamaged, "the snapshot is damaged");
    return std::stoull(line);
  }

 private:
  int stream_;
};

}  // namespace

void TakeSnapshot(const Instance& instance, const Environment& environment, const StoredRun& run,
                  const std::string& name) {
  if (run.owner != geteuid()) Fail(Code::kPermissionDenied, "only its owner can take a snapshot of a run");
  const Policy policy = PolicyOf(instance, run);
  SnapshotDraft draft(instance, name);
  SnapshotNote note{run.id, NowMs(), policy.root, policy.image};
  const fs::path saved = policy.KeepsHome() ? SavedRun::Find(instance, run.id) : "";
  std::optional<SavedRun> held;  // Against a resume.
  if (run.is_live) {
    SaveLiveFolders(instance, environment, run, policy, draft.folder());  // The system is saved as each ends.
  } else if (!saved.empty()) {
    WriteArchive(held.emplace(saved).Home(), BoundedWriter(draft.folder() / "home", policy));
  }
  if (policy.root) CopySystem(SavedRun::SystemIn(saved), draft.folder() / snapshot_file::kSystem);
  if (policy.root && !run.is_live) NoteIfCutShort(environment, SavedRun::SystemIn(saved));

  if (const KeptChanges kept(instance, environment, run, true); !kept.IsEmpty()) {
    if (kept.trees().front().tree().path != policy.workspace.path)
      Fail("the run has changes to a writable mount and no workspace; a snapshot cannot start with those");
    SaveChanges(kept, draft.folder());
    note.workspace = policy.workspace.path;
    note.shown = policy.workspace.show;
  }
  if (fs::is_empty(draft.folder())) {
    Fail(
        "nothing of run {} is left to save; take a snapshot while a run is live, or start it with --root or "
        "--keep-home",
        run.id);
  }
  draft.Publish(std::move(note));
}

void ExportSnapshot(const StoredSnapshot& snapshot, int stream) {
  SnapshotNote note = snapshot.note();
  note.workspace.clear();
  note.shown.clear();
  std::erase_if(note.checksums, [](const auto& file) { return !IsExported(file.first); });
  const auto write = [&](std::string_view bytes) { WriteAll(stream, bytes, "the snapshot"); };
  const std::string text = Serialized(note);
  write(fmt::format("{}\n{}\n{}", kExportHeader, text.size(), text));
  for (const auto& [path, checksum] : note.checksums) {
    if (ChecksumOfFile(snapshot.folder() / path) != checksum)
      Fail(Code::kDamaged, "the snapshot's file {} is damaged", path);
    const Fd file = Open(snapshot.folder() / path, O_RDONLY);
    const auto size = static_cast<uint64_t>(StatusOf(*file).st_size);
    write(fmt::format("{}\n", size));
    ReadExtent({*file, 0, size}, write);
  }
}

void ImportSnapshot(const Instance& instance, int stream, const std::string& name) {
  SnapshotDraft draft(instance, name);
  const ExportReader reader(stream);
  if (reader.Line() != kExportHeader)
    Fail("that is not from `cordon snapshot export`, or is from a later release");
  const uint64_t size = reader.Size();
  if (size > kLargestNote) Fail(Code::kDamaged, "the snapshot is damaged");
  std::string text;
  reader.Take(size, [&](std::string_view block) { text += block; });
  auto note = Deserialized<SnapshotNote>(text);
  note.workspace.clear();
  note.shown.clear();
  note.is_imported = true;
  MakeFolder(draft.folder() / snapshot_file::kSystem, 0700);
  for (const auto& [path, checksum] : note.checksums) {
    if (!IsExported(path))
      Fail(Code::kDamaged, "the snapshot has a file that none has: {}", path.substr(0, 100));
    const Fd file = Open(draft.folder() / path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    reader.Take(reader.Size(), [&](std::string_view block) { WriteSparsely(*file, block); });
  }
  draft.Publish(std::move(note));
}

}  // namespace cordon::client
