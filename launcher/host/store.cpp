#include "launcher/host/store.h"

#include <sys/file.h>

#include <algorithm>
#include <ranges>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::launcher {
namespace {

constexpr const char* kUnsealed = "unsealed";  // Links to the folders whose records are not sealed.

void SealAfterCrash(const fs::path& path, const HostKey& key) {
  const Fd record = Open(path, O_RDWR | O_APPEND);
  const std::string text = ReadAll(*record, path.native());
  // Anything but a line that was cut off is not a crash's doing, and stays unsealed for `audit verify` to
  // find.
  if (VerifyRecord(text, key).state != RecordVerdict::State::kUnsealed) return;
  const std::string_view whole = std::string_view(text).substr(0, text.rfind('\n') + 1);
  Chain chain;
  for (const auto line : Split(whole, '\n')) chain.Follow(line);
  Check(ftruncate(*record, static_cast<off_t>(whole.size())), "trim {}", path.native());
  std::string ending = chain.Append("crash", {});
  ending += chain.Append("seal", {{"signature", key.Sign(chain.hash())}});
  WriteAll(*record, ending, path.native());
}

}  // namespace

fs::path Store::FolderOf(const StoredRun& run) const {
  return top_ / std::to_string(run.owner) / fmt::format("{}-{}-{}", run.started_ms, run.id, run.name);
}

Fd Store::Begin(const StoredRun& run) const {
  const fs::path folder = FolderOf(run);
  MakeFolder(folder, 0700);
  Fd record = Lock(folder / stored::kRecord, O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  fs::create_directory(top_ / kUnsealed);
  fs::create_symlink(".." / folder.lexically_relative(top_), top_ / kUnsealed / folder.filename());
  return record;
}

void Store::Close(const fs::path& folder) const {
  if (!fs::exists(folder / stored::kUnsettled)) fs::remove(folder / stored::kDisk);
  fs::remove(top_ / kUnsealed / folder.filename());
}

bool Store::HasChanges(const StoredRun& run) const {
  return fs::exists(FolderOf(run) / stored::kChanges) || fs::exists(FolderOf(run) / stored::kUnsettled);
}

std::vector<StoredRun> Store::Of(uid_t owner) const {
  std::vector<StoredRun> runs;
  const Fd folder(open((top_ / std::to_string(owner)).c_str(), O_PATH | O_CLOEXEC));
  for (const auto& [name, type] : ListFolder(*folder)) {
    const size_t id = name.find('-') + 1;
    if (id > 0 && name.size() >= id + 9)
      runs.push_back({name.substr(id, 8), name.substr(id + 9), owner, std::atoll(name.c_str())});
  }
  std::ranges::sort(runs, {}, &StoredRun::started_ms);
  return runs;
}

std::vector<StoredRun> Store::VisibleTo(const Caller& caller) const {
  std::vector<StoredRun> runs;
  for (const auto& [name, type] : ListFolder(*Fd(open(top_.c_str(), O_PATH | O_CLOEXEC)))) {
    const auto owner = static_cast<uid_t>(std::atoll(name.c_str()));
    if (name != kUnsealed && caller.MayControl(owner)) std::ranges::copy(Of(owner), std::back_inserter(runs));
  }
  for (StoredRun& run : runs) run.has_changes = HasChanges(run);
  std::ranges::stable_sort(runs, {}, &StoredRun::started_ms);
  return runs;
}

StoredRun Store::Find(const Caller& caller, const std::string& name) const {
  for (const bool own : {true, false}) {
    const auto runs = own ? Of(caller.uid) : VisibleTo(caller);
    for (const StoredRun& run : runs | std::views::reverse) {
      if (caller.Means(name, run.id, run.name, run.owner)) return run;
    }
  }
  Fail("you have no run called \"{}\"; `cordon ps --all` lists them", name);
}

void Store::Remove(const StoredRun& run) const {
  const Fd record(open((FolderOf(run) / stored::kRecord).c_str(), O_RDONLY | O_CLOEXEC));
  if (record && IsLocked(*record)) Fail("the run {0} is live; end it first: cordon kill {0}", run.id);
  fs::remove_all(FolderOf(run));
}

size_t Store::Trim(uid_t owner, size_t most) const {
  const auto runs = Of(owner);
  size_t left = runs.size();
  for (const StoredRun& run : runs) {
    if (left <= most) break;
    if (HasChanges(run) || fs::exists(top_ / kUnsealed / FolderOf(run).filename())) continue;
    BestEffort([&] { Remove(run); });
    --left;
  }
  return left;
}

uint64_t Store::BytesOf(const StoredRun& run) const {
  uint64_t bytes = 0;
  const Fd folder(open(FolderOf(run).c_str(), O_PATH | O_CLOEXEC));
  for (const auto& [name, type] : ListFolder(*folder)) {
    if (const auto status = StatusAt(*folder, name)) bytes += status->st_blocks * 512;
  }
  return bytes;
}

void Store::SealAbandoned() const {
  std::error_code absent;
  for (const fs::path& link : fs::directory_iterator(top_ / kUnsealed, absent)) {
    BestEffort([&] {
      const Fd record(open((link / stored::kRecord).c_str(), O_RDONLY | O_CLOEXEC));
      if (record && flock(*record, LOCK_EX | LOCK_NB) < 0) return;
      if (record) SealAfterCrash(link / stored::kRecord, context_->key);
      Close(link);
    });
  }
}

}  // namespace cordon::launcher
