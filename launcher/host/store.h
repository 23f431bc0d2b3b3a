#pragma once

#include "common/protocol/messages.h"
#include "launcher/host/caller.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// The files that a run may leave in its folder.
namespace stored {

inline constexpr const char* kRecord = "record.jsonl";
inline constexpr const char* kLog = "output.1.log";
inline constexpr const char* kDisk = "scratch.img";  // While it is live, or its changes are unsettled.
inline constexpr const char* kUnsettled = "unsettled.1.json";
inline constexpr const char* kChanges = "changes.json";
inline constexpr const char* kContents = "changes.bin";

}  // namespace stored

// What runs leave: a folder for each, at records/UID/STARTED-ID-NAME in the state folder.
class Store {
 public:
  explicit Store(const Context& context) : context_(&context), top_(context.instance.State() / "records") {}

  fs::path FolderOf(const StoredRun& run) const;
  // Makes the folder and its record, which is returned locked, and notes it as one that is not yet sealed.
  Fd Begin(const StoredRun& run) const;
  // The record is sealed, and the scratch disk is of no more use unless changes on it are unsettled.
  void Close(const fs::path& folder) const;

  // Oldest first.
  std::vector<StoredRun> Of(uid_t owner) const;
  std::vector<StoredRun> VisibleTo(const Caller& caller) const;
  // Both throw if there is none.
  StoredRun Find(const Caller& caller, const std::string& name) const;
  void Remove(const StoredRun& run) const;

  // Removes the owner's oldest records down to `most`, but none that has changes. Returns how many are left.
  size_t Trim(uid_t owner, size_t most) const;
  uint64_t BytesOf(const StoredRun& run) const;
  // Seals the records whose launchers have died.
  void SealAbandoned() const;

 private:
  bool HasChanges(const StoredRun& run) const;

  const Context* context_;
  fs::path top_;
};

}  // namespace cordon::launcher
