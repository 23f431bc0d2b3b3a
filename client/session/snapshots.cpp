#include "client/session/snapshots.h"

#include <unistd.h>

#include <algorithm>

#include "client/changes/kept_changes.h"
#include "client/git/scratch_repository.h"
#include "client/host/launcher.h"
#include "client/runs/copy.h"
#include "client/runs/records.h"
#include "client/saved/saved_run.h"
#include "client/saved/system_copy.h"
#include "client/session/holder.h"
#include "client/workspace/project.h"
#include "client/workspace/system_base.h"
#include "common/base/text.h"
#include "common/stored/folder_archive.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

// An export is this line, a line with the note's size, the note, and then each file in the note's order,
// after a line with its size. If the system has a base, an archive of that follows in pieces, each after such
// a line, and the last is empty.
constexpr std::string_view kExportHeader = "cordon snapshot 1";
constexpr uint64_t kLargestNote = 64 * kMiB;

Policy PolicyOf(const Instance& instance, const StoredRun& run) {
  const std::vector<json::value> record = ResultOf(ReadRecord(instance, run.id));
  return Decode<Policy>(Field(record.at(0), "policy"));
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
  for (const auto& [name, inside] : guest::kOwnFolders) {
    if (inside == std::string_view(guest::kWork) && !policy.workspace.path.empty()) continue;
    RunToEnd(ArchiveFromRun(instance, environment, run.id, inside, BoundedWriter(folder / name, policy)));
  }
}

// A pause leaves the home and the system with the saved run, and the rest in a snapshot of its own.
SnapshotNote CopyPaused(const Instance& instance, const StoredRun& run, const fs::path& folder) {
  const SavedRun saved(SavedRun::Find(instance, run.id));  // Against a resume.
  const StoredSnapshot paused(instance, PausedRun{run.id});
  paused.VerifyMemory();
  fs::copy(paused.folder(), folder, fs::copy_options::recursive | fs::copy_options::create_hard_links);
  SnapshotNote note = paused.note();
  const Policy policy = PolicyOf(instance, run);
  if (policy.root) CopySystem(saved.folder(), folder);
  if (policy.KeepsHome()) WriteArchive(saved.Home(), BoundedWriter(folder / "home", policy));
  std::vector<std::string>& archives = note.memory.value().image.folders;
  archives.clear();
  for (const auto& [name, inside] : guest::kOwnFolders) {
    if (fs::exists(folder / name)) archives.emplace_back(name);
  }
  return note;
}

bool IsMemory(const std::string& path) {
  return path == snapshot_file::kInit || fs::path(path).parent_path() == snapshot_file::kMemory;
}

bool IsExported(const std::string& path) {
  const std::string name = fs::path(path).filename();
  return std::ranges::any_of(guest::kOwnFolders,
                             [&](const auto& archive) { return path == archive.first; }) ||
         ((IsMemory(path) || fs::path(path).parent_path() == snapshot_file::kSystem) && IsPlainPath(path) &&
          IsMadeOf(name, "._"));
}

// Leaves only what chooses none of the caller's files, hosts or secrets.
void MakePortable(SnapshotNote& note) {
  if (note.memory && (!note.workspace.empty() || !note.memory->mounts.empty())) note.memory.reset();
  note.workspace.clear();
  note.shown.clear();
  note.recipe.reset();
  if (!note.memory) return;
  note.memory->users_mounts = 0;
  for (const auto& [purpose, token] : note.memory->tokens) {
    if (token.size() < 48 || token.size() > 64 || !IsMadeOf(token, ""))
      Fail(Code::kDamaged, "the snapshot is damaged");
  }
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

void ImportBase(const Instance& instance, const ExportReader& reader, const fs::path& holder) {
  const Fd archive = Open(holder, O_TMPFILE | O_RDWR, 0600);
  for (uint64_t size = 0; (size = reader.Size()) > 0;)
    reader.Take(size, [&](std::string_view block) { WriteSparsely(*archive, block); });
  ImportSystemBase(instance, *archive, holder);
}

}  // namespace

SnapshotNote SaveRun(const Instance& instance, const Environment& environment, const StoredRun& run,
                     Saving saving, const SnapshotDraft& draft, bool for_forks) {
  if (run.owner != geteuid()) Fail(Code::kPermissionDenied, "only its owner can take a snapshot of a run");
  if (run.work.is_paused && (for_forks || saving == Saving::kFiles))
    Fail("run {0} is paused; let it go on first: cordon resume -d {0}", run.id);
  if (run.work.is_paused) return CopyPaused(instance, run, draft.folder());
  const SaveRequest request{draft.folder(), saving == Saving::kMemory, for_forks};
  if (run.is_live && request.with_memory) return ResultOf(RequestSave(instance, run.id, request));

  const Policy policy = PolicyOf(instance, run);
  SnapshotNote note{run.id, NowMs(), policy.root, policy.image};
  if (for_forks && policy.workspace.in_place)
    Fail(Code::kCannotSave, "the workspace is in place, so the copies would all write to your folder");
  if (for_forks) note = ResultOf(RequestSave(instance, run.id, request));
  const fs::path saved = policy.KeepsHome() ? SavedRun::Find(instance, run.id) : "";
  // A snapshot is how the files of a run with a damaged recipe are rescued.
  if (!saved.empty() && !policy.image.empty())
    BestEffort([&] { note.image_digest = SavedRun::RecipeIn(saved).image.digest; });
  std::optional<SavedRun> held;  // Against a resume.
  if (run.is_live) {
    SaveLiveFolders(instance, environment, run, policy, draft.folder());  // The system is saved as each ends.
  } else if (!saved.empty()) {
    WriteArchive(held.emplace(saved).Home(), BoundedWriter(draft.folder() / "home", policy));
  }
  if (policy.root) RebaseSystem(instance, saved, draft.folder(), 2 * policy.limits.disk);
  if (policy.root && !run.is_live) NoteIfCutShort(environment, SavedRun::SystemIn(saved));

  if (const KeptChanges kept(instance, environment, run, true); !kept.IsEmpty()) {
    if (kept.trees().front().tree().path != policy.workspace.path && !for_forks)
      Fail("the run has changes to a writable mount and no workspace; a snapshot cannot start with those");
    SaveChanges(kept, policy, draft.folder(), note);
  }
  if (fs::is_empty(draft.folder())) {
    Fail(
        "nothing of run {} is left to save; take a snapshot while a run is live, or start it with --root or "
        "--keep-home",
        run.id);
  }
  return note;
}

void DiscardPaused(const Instance& instance, const std::string& id) {
  if (!fs::exists(PausedFolder(instance) / id)) return;
  ResultOf(AskLauncher<Ok>(instance, StartDaemons::kNever, MarkPaused{id, false}));
  StoredSnapshot::RemovePaused(instance, id);
  RemoveTree(SavedRun(SavedRun::Find(instance, id)).folder());
}

SnapshotNote ExportSnapshot(const Instance& instance, const StoredSnapshot& snapshot, int stream) {
  SnapshotNote note = snapshot.note();
  MakePortable(note);
  std::erase_if(note.checksums, [&](const auto& file) {
    return !IsExported(file.first) || (!note.memory && IsMemory(file.first));
  });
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
  if (const auto base = SystemBase::Of(snapshot.folder())) {
    base->Verify(instance);
    WriteArchive(base->Files(instance),
                 [&](std::string_view piece) { write(fmt::format("{}\n{}", piece.size(), piece)); });
    write("0\n");
  }
  return note;
}

void ImportSnapshot(const Instance& instance, int stream, const std::string& name, ExportedBy exporter) {
  SnapshotDraft draft(instance, name);
  const ExportReader reader(stream);
  if (reader.Line() != kExportHeader)
    Fail("that is not from `cordon snapshot export`, or is from a later release");
  const uint64_t size = reader.Size();
  if (size > kLargestNote) Fail(Code::kDamaged, "the snapshot is damaged");
  std::string text;
  reader.Take(size, [&](std::string_view block) { text += block; });
  auto note = Deserialized<SnapshotNote>(text);
  MakePortable(note);
  note.is_imported = true;
  if (exporter == ExportedBy::kAnyone) note.image_digest.clear();  // It could choose any image in the cache.
  for (const char* folder : {snapshot_file::kSystem, snapshot_file::kMemory})
    MakeFolder(draft.folder() / folder, 0700);
  for (const auto& [path, checksum] : note.checksums) {
    if (!IsExported(path))
      Fail(Code::kDamaged, "the snapshot has a file that none has: {}", path.substr(0, 100));
    const Fd file = Open(draft.folder() / path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    reader.Take(reader.Size(), [&](std::string_view block) { WriteSparsely(*file, block); });
  }
  if (!note.system_base.empty()) ImportBase(instance, reader, draft.folder());
  draft.Publish(std::move(note));
}

}  // namespace cordon::client
