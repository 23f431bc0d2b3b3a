#include "client/workspace/project.h"

#include <sys/file.h>
#include <unistd.h>

#include <map>
#include <set>

#include "client/git/scratch_repository.h"
#include "client/host/launcher.h"
#include "client/workspace/system_base.h"
#include "common/base/text.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

constexpr std::chrono::minutes kLockLimit{30};

// The names of the layers, and the ids of the runs, that are still needed.
std::set<std::string> Needed(const Instance& instance) {
  std::set<std::string> needed;
  std::map<std::string, std::vector<Layer>> latest;
  const auto add = [&](const std::vector<Layer>& layers) {
    for (const Layer& layer : layers) needed.insert(fs::path(layer.path).filename());
  };
  for (const StoredRun& run : StoredRunsNow(instance)) {
    if (run.owner != geteuid()) continue;
    needed.insert(run.id);
    latest[run.work.project] = run.work.layers;
    if (run.is_live || run.has_changes) add(run.work.layers);
  }
  for (const auto& [project, layers] : latest) add(layers);
  std::error_code absent;
  for (const fs::path& kind : {SnapshotsFolder(instance), PausedFolder(instance)}) {
    for (const fs::path& snapshot : fs::directory_iterator(kind, absent)) {
      if (!fs::exists(snapshot / kSnapshotsLayers)) continue;
      const std::string names = ReadFile(snapshot / kSnapshotsLayers);
      for (const std::string_view name : Split(names, '\n')) needed.emplace(name);
    }
  }
  return needed;
}

fs::path SnapshotBytesFile(const Instance& instance) {
  return PausedFolder(instance).parent_path() / "bytes";
}

// Those of runs that have been removed.
void SweepPaused(const Instance& instance) {
  std::error_code absent;
  std::set<fs::path> orphans(fs::directory_iterator(PausedFolder(instance), absent), {});
  if (orphans.empty()) return;
  for (const StoredRun& run : StoredRunsNow(instance)) {
    if (run.is_live || run.work.is_paused) orphans.erase(PausedFolder(instance) / run.id);
  }
  for (const fs::path& folder : orphans) {
    const Fd lock(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    if (!lock || !TryLock(*lock, LOCK_EX, Clock::now())) continue;
    RemoveTree(folder);
  }
}

// So that no crash leaves the count wrong for good.
void RecountSnapshots(const Instance& instance, uint64_t in_bases) {
  if (!fs::exists(SnapshotBytesFile(instance))) return;
  const int64_t counted = SpaceBelow(SnapshotsFolder(instance)) + SpaceBelow(PausedFolder(instance)) +
                          static_cast<int64_t>(in_bases);
  if (const int64_t error = counted - static_cast<int64_t>(SnapshotBytes(instance)))
    AddSnapshotBytes(instance, error);
}

}  // namespace

fs::path Project::FolderOf(const Instance& instance, const fs::path& workspace) {
  return fs::weakly_canonical(instance.State()) /
         instance.Projects(geteuid()).lexically_relative(instance.State()) / Checksum(workspace.native());
}

void MakeProjectsFolder(const Instance& instance) {
  if (access(instance.Projects(geteuid()).c_str(), W_OK) < 0)
    ResultOf(AskLauncher<Ok>(instance, StartDaemons::kIfRoot, MakeProjects{}));
}

Project::Project(const Instance& instance, const fs::path& workspace) {
  MakeProjectsFolder(instance);
  path_ = FolderOf(instance, workspace);
  fs::create_directories(Layers());
  fs::create_directory(Applied());
}

Fd Project::Lock() const {
  Fd lock = Open(path_, O_RDONLY);
  if (!TryLock(*lock, LOCK_EX, After(kLockLimit)))
    Fail(Code::kNoAnswer, "another cordon command is still working on this folder");
  return lock;
}

fs::path SnapshotsFolder(const Instance& instance) {
  return instance.Projects(geteuid()) / "snapshots/named";
}

fs::path PausedFolder(const Instance& instance) { return instance.Projects(geteuid()) / "snapshots/paused"; }

fs::path TelemetryFolder(const Instance& instance) { return instance.Projects(geteuid()) / "telemetry"; }

fs::path DraftsFolder(const Instance& instance) { return instance.Projects(geteuid()) / "snapshots/drafts"; }

bool SweepDrafts(const Instance& instance) {
  if (!fs::exists(DraftsFolder(instance))) return false;
  const Fd turn = Lock(DraftsFolder(instance));
  bool found = false;
  for (const FolderEntry& draft : ListFolder(*turn)) {
    const Fd left = OpenBeneath(*turn, draft.name, O_RDONLY);
    if (!left || IsLocked(*left)) continue;
    RemoveTree(DraftsFolder(instance) / draft.name);
    found = true;
  }
  return found;
}

uint64_t SnapshotBytes(const Instance& instance) {
  const Fd file(open(SnapshotBytesFile(instance).c_str(), O_RDONLY | O_CLOEXEC));
  return file ? std::strtoull(ReadAll(*file, "the snapshots' size").c_str(), nullptr, 10) : 0;
}

void AddSnapshotBytes(const Instance& instance, int64_t bytes) {
  const Fd turn = Lock(PausedFolder(instance).parent_path() / "bytes.lock", O_RDONLY | O_CREAT);
  const int64_t total = std::max<int64_t>(static_cast<int64_t>(SnapshotBytes(instance)) + bytes, 0);
  BestEffort([&] { ReplaceFile(SnapshotBytesFile(instance), std::to_string(total)); });
}

int64_t SpaceBelow(const fs::path& folder) {
  int64_t bytes = 0;
  std::set<ino_t> linked;
  std::error_code absent;
  for (const fs::path& file : fs::recursive_directory_iterator(folder, absent)) {
    const auto status = StatusAt(AT_FDCWD, file);
    if (status && (status->st_nlink == 1 || linked.insert(status->st_ino).second))
      bytes += static_cast<int64_t>(SpaceOf(*status));
  }
  return bytes;
}

std::vector<StoredRun> StoredRunsNow(const Instance& instance) {
  return ResultOf(AskLauncher<StoredRuns>(instance, StartDaemons::kIfRoot, StoredQuery{})).runs;
}

void SweepProjects(const Instance& instance) {
  std::error_code absent;
  if (!fs::exists(instance.Projects(geteuid()), absent)) return;
  SweepPaused(instance);
  SweepDrafts(instance);
  std::set<std::string> needed = Needed(instance);
  for (const fs::path& project : fs::directory_iterator(instance.Projects(geteuid()))) {
    const Fd lock = Open(project, O_RDONLY);
    if (!TryLock(*lock, LOCK_EX, Clock::now())) continue;
    // A run that is starting holds its layers locked until the launcher lists it. So the list is read again.
    std::vector<fs::path> unused;
    for (const char* part : {"layers", "applied", Project::kSaved}) {
      for (const fs::path& entry : fs::directory_iterator(project / part, absent)) {
        if (!needed.contains(entry.stem()) && TryLock(*Open(entry, O_RDONLY), LOCK_EX, Clock::now()))
          unused.push_back(entry);
      }
    }
    if (!unused.empty()) needed = Needed(instance);
    for (const fs::path& entry : unused) {
      if (needed.contains(entry.stem())) continue;
      // Under another name, so that a layer which is half removed is never taken for a whole one.
      RemoveTree(project / "layers/draft");
      fs::rename(entry, project / "layers/draft", absent);
      RemoveTree(project / "layers/draft");
    }
  }
  RecountSnapshots(instance, SweepSystemBases(instance));
}

uint64_t RemoveCaches(const Instance& instance) {
  uint64_t removed = 0;
  std::error_code absent;
  for (const fs::path& project : fs::directory_iterator(instance.Projects(geteuid()), absent)) {
    const Fd lock = Lock(project);
    for (const fs::path& cache : fs::directory_iterator(project / Project::kCaches, absent)) {
      if (cache.filename().native().starts_with(kVolumePrefix) ||
          !TryLock(*Open(cache, O_RDONLY), LOCK_EX, Clock::now()))
        continue;
      RemoveTree(cache);
      ++removed;
    }
  }
  return removed;
}

}  // namespace cordon::client
