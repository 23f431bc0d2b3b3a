#pragma once

#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// What Cordon keeps for one of the caller's folders: the layers of its bases, what has been applied of each
// run, what its runs are resumed from, its caches, and the journal of the last apply. These calls block.
class Project {
 public:
  // Makes its folder if need be.
  Project(const Instance& instance, const fs::path& workspace);
  static fs::path FolderOf(const Instance& instance, const fs::path& workspace);

  const fs::path& path() const { return path_; }
  fs::path Layers() const { return path_ / "layers"; }
  fs::path Applied() const { return path_ / "applied"; }
  static constexpr const char* kSaved = "saved";
  static constexpr const char* kCaches = "caches";
  fs::path Saved() const { return path_ / kSaved; }
  fs::path Caches() const { return path_ / kCaches; }
  // The journal of an apply or an undo that is under way, or was interrupted.
  fs::path Pending() const { return path_ / "pending"; }
  fs::path Undo() const { return path_ / "undo"; }

  // Whoever reads the workspace for a base, or changes it, holds this.
  Fd Lock() const;

 private:
  fs::path path_;
};

// Has the launcher make the caller's folder for all of this, if need be.
void MakeProjectsFolder(const Instance& instance);
// Where it is noted which records each collector has had.
fs::path TelemetryFolder(const Instance& instance);
// The caller's snapshots, each in a folder of its name. A file there lists the layers that it needs, one a
// line.
fs::path SnapshotsFolder(const Instance& instance);
// A cache whose name starts so is a volume of the server's, and is never pruned.
inline constexpr std::string_view kVolumePrefix = "volume-";
// Each paused run has a snapshot here, under its id.
fs::path PausedFolder(const Instance& instance);
// Snapshots that are being made or removed. Whoever does that holds a lock on the snapshot's folder.
fs::path DraftsFolder(const Instance& instance);
// Removes those that a crash left. Returns whether there were any.
bool SweepDrafts(const Instance& instance);
// What snapshots and paused runs take on disk, for the administrator's ceiling. It is kept, as every start
// asks.
uint64_t SnapshotBytes(const Instance& instance);
void AddSnapshotBytes(const Instance& instance, int64_t bytes);
int64_t SpaceBelow(const fs::path& folder);
inline constexpr const char* kSnapshotsLayers = "layers";

// The caller's runs, oldest first; for root, everyone's.
std::vector<StoredRun> StoredRunsNow(const Instance& instance);

// Removes what the caller's projects keep for runs that have gone. A base stays while a snapshot has it, or a
// run that is live or has changes, and the base of a project's latest run stays for the next to start from.
void SweepProjects(const Instance& instance);
// Removes the caches of all their projects, except those in use. Returns how many.
uint64_t RemoveCaches(const Instance& instance);

}  // namespace cordon::client
