// Between a client and the launcher, which is root. A connection takes one request.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/policy/policy.h"
#include "common/protocol/netplane.h"
#include "common/protocol/run.h"

namespace cordon {

// Carries, in this order: the far ends of the client's socket pairs for the supervisor and for the gateway,
// the client's mount namespace, each of the policy's mounts, and then those that there are of the workspace,
// its git folder and the image.
//
// The run lasts no longer than this connection. Its news comes from the supervisor, unless there is none or
// it has died: then a Failure comes here. A client that finds both readable reads the supervisor first.
struct RunRequest {
  std::string name;
  std::vector<std::string> command;
  Policy policy;
  bool terminal = false;
  bool detached = false;
  bool cold = false;    // Boot a sandbox, even if a warm one is ready.
  std::string git_dir;  // Of a linked worktree or a submodule.
};
CORDON_FORMAT(RunRequest, ("launcher.run", 1, true), name, command, policy, terminal, detached, cold, git_dir)

// Something mounted over a path of the workspace.
struct Cover {
  enum class Kind : uint8_t { kHidden, kReplaced, kReadOnly, kPinned };

  std::string path;
  Kind kind = Kind::kHidden;
  std::string content;  // For kReplaced.
};
constexpr auto NamesOf(Cover::Kind /*tag*/) {
  return std::array{"hidden", "replaced", "read_only", "pinned"};
}
CORDON_FIELDS(Cover, path, kind, content)

// Follows a RunRequest that has a workspace, at any time. The command gets at nothing there until it has.
struct CoverList {
  std::vector<Cover> covers;
};
CORDON_FORMAT(CoverList, ("launcher.covers", 1, true), covers)

// The CoverList will take a while, so the command may start now if its opens can be held back.
struct CoversDelayed {};
CORDON_FORMAT(CoversDelayed, ("launcher.covers_delayed", 1))

// Answered with a LiveRun for each of the caller's runs, oldest first, and then Ok.
struct ListRequest {
  std::string run;  // If set, only this one, or a Failure.
  bool connects = false;
};
CORDON_FORMAT(ListRequest, ("launcher.list", 1), run, connects)

// Also what the registry stores. If the request `connects`, it carries a ControlChannel, unless the run is
// ending.
struct LiveRun {
  std::string id;
  std::string name;
  uint32_t owner = 0;
  int64_t started_ms = 0;  // Since the epoch.
  std::string address;
  std::vector<std::string> command;
  int launcher = 0;  // Its monitor's pid. The stored format fixes the name.
  bool warm = false;
  uint64_t pids = Limits().pids;
  std::optional<int64_t> deadline_ms;  // Its time limit, by the monotonic clock.
  Framing framing = Framing::kCurrent;
};
CORDON_FORMAT(LiveRun, ("live_run", 2), id, name, owner, started_ms, address, command, launcher, warm, pids,
              deadline_ms, framing)

// Answered with Ok once the sandbox is dead. The connection closes once the record is sealed.
//
// So that it works without the daemon, each run's monitor takes it too, for an id or a name, at
// Instance::KillSocket. The monitor of any other run answers with a Failure.
struct KillRequest {
  std::string run;
};
CORDON_FORMAT(KillRequest, ("launcher.kill", 1), run)

// A run that is live or has ended, as its folder tells of it.
struct StoredRun {
  std::string id;
  std::string name;
  uint32_t owner = 0;
  int64_t started_ms = 0;
  bool has_changes = false;
  bool is_live = false;
};
CORDON_FIELDS(StoredRun, id, name, owner, started_ms, has_changes, is_live)

// Answered with StoredRuns: the one that is named, or else all.
struct StoredQuery {
  std::string run;
};
CORDON_FORMAT(StoredQuery, ("launcher.stored_query", 1), run)

struct StoredRuns {
  std::vector<StoredRun> runs;
};
CORDON_FORMAT(StoredRuns, ("launcher.stored_runs", 1), runs)

// Answered with Ok, which carries the part's files, read-only. For a run that has just ended, that waits for
// the seal.
struct OpenStored {
  enum class Part : uint8_t { kRecord, kLog, kChanges };

  std::string run;
  Part part = Part::kRecord;
};
constexpr auto NamesOf(OpenStored::Part /*tag*/) { return std::array{"record", "log", "changes"}; }
CORDON_FORMAT(OpenStored, ("launcher.open_stored", 1), run, part)

// The first answer to OpenStored if a crash left the changes on the run's disk.
struct FoldersNeeded {
  std::string workspace;
  std::string git_dir;
};
CORDON_FORMAT(FoldersNeeded, ("launcher.folders_needed", 1), workspace, git_dir)

// Carries the client's mount namespace, the workspace and perhaps its git folder. The answer may take
// kCaptureLimit.
struct FoldersOpened {};
CORDON_FORMAT(FoldersOpened, ("launcher.folders_opened", 1))

inline constexpr std::chrono::hours kCaptureLimit{1};

// Answered with Removed. One run that fails does not spare the rest.
struct RemoveStored {
  std::vector<std::string> runs;
};
CORDON_FORMAT(RemoveStored, ("launcher.remove", 1), runs)

struct Removed {
  std::vector<Failure> failures;
};
CORDON_FORMAT(Removed, ("launcher.removed", 1), failures)

// Both are answered with a TextReply.
struct KeyQuery {};
CORDON_FORMAT(KeyQuery, ("launcher.key_query", 1))
struct MetricsQuery {};
CORDON_FORMAT(MetricsQuery, ("launcher.metrics_query", 1))

// From root: end every run. Answered with Ok, within two minutes.
struct Shutdown {};
CORDON_FORMAT(Shutdown, ("launcher.shutdown", 1))

using ToLauncher =
    std::variant<RunRequest, CoverList, CoversDelayed, ListRequest, KillRequest, StopRun, StoredQuery,
                 OpenStored, FoldersOpened, RemoveStored, NetworkQuery, KeyQuery, MetricsQuery, Shutdown>;
using FromLauncher =
    std::variant<Ok, Failure, LiveRun, StoredRuns, FoldersNeeded, Removed, NetworkStatus, TextReply>;
using LauncherChannel = Channel<ToLauncher, FromLauncher>;

}  // namespace cordon
