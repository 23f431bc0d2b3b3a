#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/stored/saved_files.h"

namespace cordon::init {

// What a run has changed in its root file system, saved in a folder of the host's as a list and a few packs:
// making a file on the host costs a sandbox far more than writing to one. A listed pack never changes.
class SavedSystem : Immovable {
 public:
  // `upper` is the overlay's top layer.
  SavedSystem(Fd folder, Fd upper) : folder_(std::move(folder)), upper_(std::move(upper)) {}

  // Makes the saved changes again below `root`, which is the overlay of `base`, if there is one, on our own
  // root.
  void Restore(const fs::path& root, const std::string& base);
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

  void List(int folder, const std::string& path, const std::string& name, Compare compare, SavedFiles& list);
  // Unset if the file has gone.
  std::optional<Packed> CopyOf(int folder, const std::string& name, const struct stat& status,
                               Compare compare);
  Packed Pack(int file, uint64_t size);
  void RemoveWaste();

  Fd folder_;
  Fd upper_;
  std::string pack_name_;  // Of the one that is being written.
  Fd pack_;
  SavedFiles saved_;
  std::map<ino_t, Copy> copies_;  // By the inode in the top layer.
};

}  // namespace cordon::init
