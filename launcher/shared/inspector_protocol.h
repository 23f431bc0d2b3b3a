// Between root and an inspector: an unprivileged process that reads what a run wrote, answers with a few
// numbers, and exits.
#pragma once

#include <string>
#include <vector>

#include "common/protocol/channel.h"
#include "common/protocol/tree.h"
#include "common/stored/record.h"

namespace cordon::launcher {

// The agent's uid and gid in the user namespace of an inspector that works on its files.
inline constexpr uid_t kAgentInInspector = 1;

// Carries the record. Answered with RecordEnd.
struct CheckRecord {};
CORDON_FORMAT(CheckRecord, ("inspector.check_record", 1))

// What must be known of a run to capture its changes. It is stored while the run lives, in case of a crash.
struct UncapturedChanges {
  std::vector<Tree> trees;
  int64_t started_ns = 0;
  bool has_lost_writes = false;  // Then a hole in a file may be data that never reached the disk.
};
CORDON_FORMAT(UncapturedChanges, ("uncaptured_changes", 3), trees, started_ns, has_lost_writes)

// UncapturedChanges is also the request for that. It carries the files for the list and for the contents,
// and then for each tree its upper layer, its merged view and its base.
struct Captured {
  uint64_t files = 0;
  bool git = false;
  std::string fingerprint;

  bool IsEmpty() const { return files == 0 && !git; }
};
CORDON_FORMAT(Captured, ("inspector.captured", 1), files, git, fingerprint)

// Carries a list of changes, their contents, and the merged view of each of the list's trees. This and the
// next two are answered with Ok.
struct RestoreChanges {};
CORDON_FORMAT(RestoreChanges, ("inspector.restore", 1))

// Both carry folders, each followed by its archive.
struct ArchiveFolders {
  uint64_t limit = 0;  // For each folder, with the holes in its files.
};
CORDON_FORMAT(ArchiveFolders, ("inspector.archive", 1), limit)
struct UnpackFolders {
  uint64_t limit = 0;
};
CORDON_FORMAT(UnpackFolders, ("inspector.unpack", 1), limit)

// Carries the folders that a run changes in place. Counts the space of what has changed there, and stops once
// past `limit`.
struct MeasureChanges {
  int64_t since_ns = 0;
  uint64_t limit = 0;
  bool clears_setgid = false;  // Of each regular file among them. It then goes on past the limit.
};
CORDON_FORMAT(MeasureChanges, ("inspector.measure", 1), since_ns, limit, clears_setgid)

struct Measured {
  uint64_t bytes = 0;
  bool is_whole = true;  // Not if folders are nested too deep to walk.
};
CORDON_FORMAT(Measured, ("inspector.measured", 1), bytes, is_whole)

// Not a Failure, whose message could name the agent's files.
struct JobFailed {
  int error = 0;  // An errno.
};
CORDON_FORMAT(JobFailed, ("inspector.failed", 1), error)

using ToInspector = std::variant<CheckRecord, UncapturedChanges, RestoreChanges, ArchiveFolders,
                                 UnpackFolders, MeasureChanges>;
using FromInspector = std::variant<RecordEnd, Captured, Ok, Measured, JobFailed>;

}  // namespace cordon::launcher
