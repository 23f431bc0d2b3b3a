#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/protocol/document.h"
#include "common/sys/files.h"

namespace cordon::init {

struct SystemEntry {
  std::string path;
  uint32_t mode = 0;  // With its type. 0: it was removed.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t mtime_ns = 0;
  uint64_t size = 0;
  std::string content;  // A link's target, or the name of a file's copy.

  bool operator==(const SystemEntry&) const = default;
};
CORDON_FIELDS(SystemEntry, path, mode, uid, gid, mtime_ns, size, content)

// This is a stored format. A folder comes before what it holds.
struct SystemList {
  std::vector<SystemEntry> entries;
};
CORDON_FORMAT(SystemList, ("system", 1, true), entries)

// What a run has changed in its root file system, saved in a folder of the host's as a list and plain copies.
// Only a sandbox ever reads it, so owners and modes mean nothing outside.
class SavedSystem {
 public:
  // `upper` is the overlay's top layer.
  SavedSystem(Fd folder, Fd upper) : folder_(std::move(folder)), upper_(std::move(upper)) {}

  // Makes the saved changes again below `root`, which is the overlay.
  void Restore(const fs::path& root);
  // Copies only the files that have changed. If it fails, the last list stands.
  void Save();

 private:
  struct Copy {
    int64_t ctime_ns;
    std::string name;
    uint64_t size;
  };

  void Make(const SystemEntry& entry, const fs::path& path, std::map<std::string, fs::path>& made) const;
  void List(int folder, const std::string& path, const std::string& name, SystemList& list);
  void RemoveUnlistedCopies();

  Fd folder_;
  Fd upper_;
  SystemList saved_;
  std::map<ino_t, Copy> copies_;  // By the inode in the top layer.
};

}  // namespace cordon::init
