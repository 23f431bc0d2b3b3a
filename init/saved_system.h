#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/protocol/document.h"
#include "init/packs.h"

namespace cordon::init {

struct SystemEntry {
  std::string path;
  uint32_t mode = 0;  // With its type. 0: it was removed.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t mtime_ns = 0;
  std::string target;              // Of a link.
  std::optional<Packed> contents;  // Hard links have the same.

  bool operator==(const SystemEntry&) const = default;
};
CORDON_FIELDS(SystemEntry, path, mode, uid, gid, mtime_ns, target, contents)

// This is a stored format. A folder comes before what it holds.
struct SystemList {
  std::vector<SystemEntry> entries;
};
CORDON_FORMAT(SystemList, ("system", 1, true), entries)

// What a run has changed in its root file system, saved in a folder of the host's as a list and packs. Only a
// sandbox ever reads it, so owners and modes mean nothing outside.
class SavedSystem : Immovable {
 public:
  // `upper` is the overlay's top layer.
  SavedSystem(Fd folder, Fd upper) : folder_(std::move(folder)), upper_(std::move(upper)), packs_(*folder_) {}

  // Makes the saved changes again below `root`, which is the overlay.
  void Restore(const fs::path& root);
  // A write through a mapping leaves a file's times alone, so only its contents tell.
  enum class Compare : uint8_t { kTimes, kContents };
  // Copies only the files that have changed. If it fails, the last list stands.
  void Save(Compare compare);
  // Says that the last save is of the run's end.
  void MarkFinal() const;

 private:
  struct Copy {
    int64_t ctime_ns;
    Packed contents;
  };

  void Make(const SystemEntry& entry, const std::string& path, std::map<Packed, std::string>& made);
  void List(int folder, const std::string& path, const std::string& name, Compare compare, SystemList& list);
  // Unset if the file has gone.
  std::optional<Packed> CopyOf(int folder, const std::string& name, const struct stat& status,
                               Compare compare);
  void RemoveWaste();

  Fd folder_;
  Fd upper_;
  Packs packs_;
  SystemList saved_;
  std::map<ino_t, Copy> copies_;  // By the inode in the top layer.
};

}  // namespace cordon::init
