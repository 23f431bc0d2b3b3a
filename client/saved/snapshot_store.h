// The caller's snapshots. All these calls block.
#pragma once

#include <array>
#include <map>

#include "client/changes/kept_changes.h"
#include "client/saved/saved_memory.h"
#include "client/saved/saved_run.h"
#include "common/base/owned.h"
#include "common/host/instance.h"
#include "common/policy/guest.h"
#include "common/protocol/document.h"

namespace cordon::client {

// This is a stored format.
struct SnapshotNote {
  std::string run;
  int64_t created_ms = 0;
  bool root = false;
  std::string image;
  std::string image_digest;        // Empty if it takes the image as that is now.
  std::string workspace;           // If it has changes to one.
  std::vector<std::string> shown;  // The globs of --show, whose files are in that workspace's base.
  bool is_imported = false;
  uint64_t bytes = 0;
  std::map<std::string, std::string> checksums;  // Of its other files, by their paths.
  std::optional<SavedMemory> memory;
  std::optional<Recipe> recipe;  // With memory, unless it is imported.
  std::string system_base;       // Its fingerprint, if the system has one.

  PinnedImage pinned_image() const { return {image, image_digest}; }
};
CORDON_FORMAT(SnapshotNote, ("snapshot", 1, true), run, created_ms, root, image, image_digest, workspace,
              shown, is_imported, bytes, checksums, memory, recipe, system_base)

// The files that a snapshot may have.
namespace snapshot_file {
inline constexpr const char* kNote = "snapshot.json";
inline constexpr const char* kSystem = "system";  // A folder, as in a saved run.
inline constexpr std::array kChanges = {"changes.json", "changes.bin"};
inline constexpr const char* kMemory = "memory";  // A folder, which the runtime fills.
inline constexpr const char* kInit = "init";
// And an archive for each of guest::kOwnFolders.
}  // namespace snapshot_file

struct PausedRun {
  std::string id;
};

// One that is being made. It has its name only once it is whole, and what a crash leaves is cleared by the
// next.
class SnapshotDraft : Immovable {
 public:
  // Throws if the name is not valid, or is taken.
  SnapshotDraft(const Instance& instance, const std::string& name);
  // One that forks start from, and that is never published.
  explicit SnapshotDraft(const Instance& instance) : SnapshotDraft(instance, Place()) {}
  SnapshotDraft(const Instance& instance, const PausedRun& run);
  ~SnapshotDraft();

  const fs::path& folder() const { return folder_; }
  // Fills in the size. An imported one's checksums must match, and any other gets them.
  void Publish(SnapshotNote note);

 private:
  struct Place {
    fs::path folder;
  };
  SnapshotDraft(const Instance& instance, Place place);

  Instance instance_;
  fs::path named_;
  fs::path folder_;
  Fd lock_;
};

// It cannot be removed while this exists.
class StoredSnapshot {
 public:
  StoredSnapshot(const Instance& instance, const std::string& name);
  // It lasts as long as the draft.
  StoredSnapshot(fs::path drafts_folder, SnapshotNote note)
      : name_("of run " + note.run), folder_(std::move(drafts_folder)), note_(std::move(note)) {}
  StoredSnapshot(const Instance& instance, const PausedRun& run);
  static void RemovePaused(const Instance& instance, const std::string& id);
  static std::vector<std::string> Names(const Instance& instance);
  static void Remove(const Instance& instance, const std::string& name);

  const fs::path& folder() const { return folder_; }
  const SnapshotNote& note() const { return note_; }

  // What its files need of a run's policy, to go below the caller's own. It holds no reach and no secret.
  PolicyLayer NeededPolicy(const fs::path& callers_folder) const;
  // Throws unless a run with this policy can start from it.
  void RequireFit(const Policy& policy) const;
  // Throws if the memory does not match its checksums. The other files have their own inside.
  void VerifyMemory() const;
  // As a RunRequest carries them.
  std::vector<Fd> OpenMemory() const;
  // The list and the contents, or none.
  std::vector<Fd> OpenChanges() const;

 private:
  StoredSnapshot(std::string name, fs::path folder);

  std::string name_;
  fs::path folder_;
  Fd lock_;
  SnapshotNote note_;
};

// Copies the changes into a snapshot's folder, and notes their workspace.
void SaveChanges(const KeptChanges& kept, const Policy& policy, const fs::path& folder, SnapshotNote& note);

}  // namespace cordon::client
