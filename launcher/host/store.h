#pragma once

#include <string>
#include <vector>

#include "common/protocol/launcher.h"
#include "launcher/host/caller.h"
#include "launcher/host/context.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

// The files that a run may leave in its folder.
namespace stored {
inline constexpr const char* kRecord = "record.jsonl";
inline constexpr const char* kLog = "output.1.log";
inline constexpr const char* kDisk = "scratch.img";  // While it is live, or its changes are uncaptured.
inline constexpr const char* kUncaptured = "unsettled.1.json";
inline constexpr const char* kChanges = "changes.json";
inline constexpr const char* kContents = "changes.bin";
inline constexpr const char* kWorkNote = "work.json";
}  // namespace stored

// Changes the note in a run's folder, which the run's monitor and its owner may both do at once.
void UpdateWorkNote(const fs::path& folder, const std::function<void(WorkNote&)>& update);

// What runs leave: a folder for each, at records/UID/STARTED-ID-NAME in the state folder. A run's record is
// locked until it is sealed.
class Store {
 public:
  explicit Store(const Context& context) : context_(&context), top_(context.instance.State() / "records") {}

  static StoredRun EntryOf(const LiveRun& run) { return {run.id, run.name, run.owner, run.started_ms}; }
  fs::path FolderOf(const StoredRun& run) const;

  // Makes the folder and its record, which is returned locked, and notes it as one that is not yet sealed.
  Fd Begin(const StoredRun& run) const;
  // Once nothing else can write; it releases that lock. An inspector follows the chain, so the key
  // signs only what the file holds. The scratch disk then goes, unless changes on it are uncaptured.
  void Seal(const fs::path& folder, int record, int inspector, const RunIds& ids) const;
  // Seals the records whose monitors have died.
  void SealAbandoned() const;
  // Returns whether the run's monitor has finished with its folder by the deadline.
  bool AwaitSeal(const StoredRun& run, Clock::time_point deadline) const;

  // Oldest first. They only name the runs, until Describe has been through them.
  std::vector<StoredRun> Of(uid_t owner) const;
  std::vector<StoredRun> VisibleTo(const Caller& caller) const;
  void Describe(std::vector<StoredRun>& runs, const std::vector<LiveRun>& live) const;

  // Throws if it is live.
  void Remove(const StoredRun& run) const;
  // Removes the owner's oldest records down to `most`, but none that is live or has unapplied changes.
  // Returns how many are left.
  size_t Trim(uid_t owner, size_t most, const std::vector<LiveRun>& live) const;
  // Without its bases.
  uint64_t BytesOf(const StoredRun& run) const;

 private:
  const Context* context_;
  fs::path top_;
};

// Finds stored runs by the words that one caller has for them.
class RunFinder {
 public:
  RunFinder(const Store& store, const Caller& caller);

  // Throws if there is none.
  StoredRun Find(const std::string& word) const;

 private:
  std::map<std::string, StoredRun> by_word_;
};

}  // namespace cordon::launcher
