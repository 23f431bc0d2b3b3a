#include "launcher/host/store.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "launcher/host/inspector.h"
#include "launcher/host/user_namespace.h"

namespace cordon::launcher {
namespace {

constexpr const char* kUnsealed = "unsealed";  // Links to the folders whose records are not sealed.
constexpr std::chrono::minutes kCheckLimit{1};

std::set<std::string> IdsOf(const std::vector<LiveRun>& live) {
  std::set<std::string> ids;
  for (const LiveRun& run : live) ids.insert(run.id);
  return ids;
}

WorkNote ReadWorkNote(const fs::path& folder) {
  const Fd file(open((folder / stored::kWorkNote).c_str(), O_RDONLY | O_CLOEXEC));
  try {
    return file ? Deserialized<WorkNote>(ReadAll(*file, "a run's note")) : WorkNote();
  } catch (const Error&) {
    return {};  // A power cut may leave it empty. The changes then count as unapplied.
  }
}

// Store::Begin holds the links' lock until its record is made and locked.
bool MayBeBeginning(const fs::path& link) {
  std::error_code absent;
  if (fs::file_size(link / stored::kRecord, absent) > 0 && !absent) return false;
  return flock(*Open(link.parent_path(), O_RDONLY | O_DIRECTORY), LOCK_EX | LOCK_NB) < 0;
}

}  // namespace

void UpdateWorkNote(const fs::path& folder, const std::function<void(WorkNote&)>& update) {
  const Fd turn = Lock(folder / "work.lock", O_RDONLY | O_CREAT);
  WorkNote note = ReadWorkNote(folder);
  update(note);
  StoreFile(folder / stored::kWorkNote, Serialized(note));  // Without it, the changes would lose their base.
}

fs::path Store::FolderOf(const StoredRun& run) const {
  return top_ / std::to_string(run.owner) / fmt::format("{}-{}-{}", run.started_ms, run.id, run.name);
}

Fd Store::Begin(const StoredRun& run) const {
  const fs::path folder = FolderOf(run);
  fs::create_directories(top_ / kUnsealed);
  // The link comes first, so that a crash leaves no folder that nothing would seal.
  const Fd links = Open(top_ / kUnsealed, O_RDONLY | O_DIRECTORY);
  Check(flock(*links, LOCK_SH), "lock the unsealed records");
  fs::create_symlink(".." / folder.lexically_relative(top_), top_ / kUnsealed / folder.filename());
  MakeFolder(folder, 0700);
  return Lock(folder / stored::kRecord, O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
}

void Store::Seal(const fs::path& folder, int record, int inspector, const RunIds& ids) const {
  Inspector checker = Inspector::WithNoRights(inspector, ids);
  checker.Start(CheckRecord{}, {*Open(PathOf(record), O_RDONLY)});
  auto end = checker.AwaitResult<RecordEnd>("check the run's record", After(kCheckLimit));
  // A broken chain is not a crash's doing, and stays unsealed for `audit verify` to find.
  if (end.takes_seal) {
    if (!IsMadeOf(end.chain.hash, "") || std::cmp_greater(end.bytes, StatusOf(record).st_size))
      Fail(Code::kProtocolError, "the inspector's account of a record cannot be true");
    Check(ftruncate(record, static_cast<off_t>(end.bytes)), "trim the run's record");
    std::string ending = end.has_exit ? "" : end.chain.Append("crash", {});
    ending += end.chain.Append("seal", {{"signature", context_->key.Sign(end.chain.hash)}});
    WriteAll(record, ending, "the run's record");
  }
  if (!fs::exists(folder / stored::kUncaptured)) fs::remove(folder / stored::kDisk);
  flock(record, LOCK_UN);
  Check(fdatasync(record), "store the run's record");  // First, or after a power cut nothing would seal it.
  fs::remove(top_ / kUnsealed / folder.filename());
}

void Store::SealAbandoned() const {
  std::error_code absent;
  for (const fs::path& link : fs::directory_iterator(top_ / kUnsealed, absent)) {
    BestEffort([&] {
      if (MayBeBeginning(link)) return;
      const Fd record(open((link / stored::kRecord).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
      if (!record && errno == ENOENT) {
        rmdir((link.parent_path() / fs::read_symlink(link)).c_str());
        fs::remove(link);
      }
      if (!record || flock(*record, LOCK_EX | LOCK_NB) < 0 || !fs::exists(link)) return;
      const RunIdentity identity = RunIdentity::Create();
      Seal(link, *record, *Inspector::OpenProgram(context_->programs), identity.ids);
    });
  }
}

bool Store::AwaitSeal(const StoredRun& run, Clock::time_point deadline) const {
  const Fd record(open((FolderOf(run) / stored::kRecord).c_str(), O_RDONLY | O_CLOEXEC));
  return !record || TryLock(*record, LOCK_SH, deadline);
}

std::vector<StoredRun> Store::Of(uid_t owner) const {
  std::vector<StoredRun> runs;
  const Fd folder(open((top_ / std::to_string(owner)).c_str(), O_PATH | O_CLOEXEC));
  for (const auto& [name, type, inode] : ListFolder(*folder)) {
    const size_t id = name.find('-') + 1;
    if (id > 0 && name.size() >= id + 9) {
      runs.push_back(
          {name.substr(id, 8), name.substr(id + 9), owner, std::strtoll(name.c_str(), nullptr, 10)});
    }
  }
  std::ranges::sort(runs, {}, &StoredRun::started_ms);
  return runs;
}

std::vector<StoredRun> Store::VisibleTo(const Caller& caller) const {
  std::vector<StoredRun> runs;
  for (const auto& [name, type, inode] : ListFolder(*Fd(open(top_.c_str(), O_PATH | O_CLOEXEC)))) {
    const auto owner = static_cast<uid_t>(std::strtoll(name.c_str(), nullptr, 10));
    if (name != kUnsealed && caller.MayControl(owner)) std::ranges::copy(Of(owner), std::back_inserter(runs));
  }
  std::ranges::stable_sort(runs, {}, &StoredRun::started_ms);
  return runs;
}

void Store::Describe(std::vector<StoredRun>& runs, const std::vector<LiveRun>& live) const {
  const auto live_ids = IdsOf(live);
  for (StoredRun& run : runs) {
    run.is_live = live_ids.contains(run.id);
    const fs::path folder = FolderOf(run);
    run.has_changes =
        !run.is_live && (fs::exists(folder / stored::kUncaptured) || fs::exists(folder / stored::kChanges));
    run.work = ReadWorkNote(folder);
  }
}

void Store::Remove(const StoredRun& run) const {
  if (!AwaitSeal(run, After(run.is_live ? std::chrono::seconds(0) : kReplyLimit / 2))) {
    throw Error(Code::kRunIsLive, fmt::format("the run {} is live", run.id),
                {{"run", run.id}, {"wanted", "remove"}});
  }
  fs::remove_all(FolderOf(run));
}

size_t Store::Trim(uid_t owner, size_t most, const std::vector<LiveRun>& live) const {
  auto runs = Of(owner);
  size_t left = runs.size();
  if (left > most) Describe(runs, live);
  for (const StoredRun& run : runs) {
    if (left <= most) break;
    if (run.is_live || run.HoldsWork()) continue;
    BestEffort([&] {
      Remove(run);
      --left;
    });
  }
  return left;
}

uint64_t Store::BytesOf(const StoredRun& run) const {
  // The disk of a run that has just ended is about to go, unless its changes are still on it.
  const auto counts_disk = [&] { return run.is_live || fs::exists(FolderOf(run) / stored::kUncaptured); };
  uint64_t bytes = 0;
  const Fd folder(open(FolderOf(run).c_str(), O_PATH | O_CLOEXEC));
  for (const auto& [name, type, inode] : ListFolder(*folder)) {
    if (name == stored::kDisk && !counts_disk()) continue;
    if (const auto status = StatusAt(*folder, name)) bytes += status->st_blocks * 512;
  }
  return bytes;
}

RunFinder::RunFinder(const Store& store, const Caller& caller) {
  // A later run takes a name over, and no name hides an id.
  const auto runs = store.VisibleTo(caller);
  for (const StoredRun& run : runs) {
    if (run.owner != caller.uid) continue;
    by_word_["last"] = run;
    if (!run.name.empty()) by_word_[run.name] = run;
  }
  for (const StoredRun& run : runs) by_word_[run.id] = run;
}

StoredRun RunFinder::Find(const std::string& word) const {
  const auto found = by_word_.find(word);
  if (found != by_word_.end()) return found->second;
  throw Error(Code::kNotFound, fmt::format("you have no run called \"{}\"", word),
              {{"run", word}, {"scope", "stored"}});
}

}  // namespace cordon::launcher
