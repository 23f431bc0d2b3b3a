// Between a client and the launcher, which is root. A connection takes one request.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/policy/policy.h"
#include "common/protocol/netplane.h"
#include "common/protocol/run.h"
#include "common/protocol/tree.h"

namespace cordon {

// Something mounted over a path of a shared folder.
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

// A host file or folder in the sandbox. Only one that is copy-on-write has layers.
struct Share {
  Tree tree;
  std::vector<Cover> covers;  // A folder comes before what it holds.
};
CORDON_FIELDS(Share, tree, covers)

// What the launcher needs to know of a sandbox that was saved.
struct MemoryImage {
  std::string runtime;  // Its version. No other can restore it.
  InnerNetwork network;
  std::vector<std::string> folders;  // Those of guest::kOwnFolders that have an archive.
};
CORDON_FIELDS(MemoryImage, runtime, network, folders)

// Carries, in this order: the far ends of the client's socket pairs for the supervisor and for the gateway,
// the client's mount namespace, each share followed by its layers, the image if there is one, the list
// and the contents of its earlier changes if it has any, and for `memory` the runtime's folder, the init's
// program and each archive.
//
// The run lasts no longer than this connection. Its news comes from the supervisor, unless there is none or
// it has died: then a Failure comes here. A client that finds both readable reads the supervisor first.
struct RunRequest {
  std::string name;
  std::vector<std::string> command;
  Policy policy;
  bool terminal = false;
  bool detached = false;
  bool cold = false;  // Boot a sandbox, even if a warm one is ready.
  // The workspace and its git folder, if the run has them; the policy's mounts and caches; a kept home; and
  // root's saved system, and its base.
  std::vector<Share> shares;
  bool has_system_base = false;
  bool has_earlier_changes = false;  // Its copy-on-write folders start with an earlier run's changes.
  std::optional<MemoryImage> memory;
  std::string parent;           // For the record: the run that it is forked or resumed from.
  uint64_t snapshot_bytes = 0;  // Of all the caller's snapshots and paused runs.
};
CORDON_FORMAT(RunRequest, ("launcher.run", 1, true), name, command, policy, terminal, detached, cold, shares,
              has_system_base, has_earlier_changes, memory, parent, snapshot_bytes)

// This and the next two requests go over a run's own connection, in turn, once its init is detached.
struct StopPrograms {};
CORDON_FORMAT(StopPrograms, ("launcher.stop_programs", 1))

struct ProgramsStopped {
  // Older runsc resets outside connections in the middle of a save, and so saves an epoll that is
  // inconsistent.
  bool needs_connections_reset = false;
  std::optional<Failure> failure;
};
CORDON_FORMAT(ProgramsStopped, ("launcher.programs_stopped", 1), needs_connections_reset, failure)

// Carries a folder for the runtime to fill, a file for the runtime's errors, and a file for each folder's
// archive.
struct SaveSandbox {
  std::vector<std::string> folders;
};
CORDON_FORMAT(SaveSandbox, ("launcher.save_sandbox", 1), folders)

// Unless it failed, carries the init's program. Either way, the programs stay stopped.
struct SandboxSaved {
  MemoryImage image;
  std::optional<Failure> failure;
};
CORDON_FORMAT(SandboxSaved, ("launcher.sandbox_saved", 1), image, failure)

// Lets them go on. Carries what InitDetached did. Answered with Ok.
struct ContinueSandbox {};
CORDON_FORMAT(ContinueSandbox, ("launcher.continue_sandbox", 1))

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
  int64_t pause_grace_ms = 0;          // How long a pause at the time limit may take.
  Framing framing = Framing::kCurrent;

  // When it is killed: at its time limit, or once it has had time to pause there.
  Clock::time_point KillTime() const {
    return deadline_ms ? Clock::time_point(std::chrono::milliseconds(*deadline_ms + pause_grace_ms)) : kNever;
  }
  // It is past its time limit, and lives only to be saved.
  bool IsInPauseGrace() const {
    return pause_grace_ms > 0 && Clock::now() + std::chrono::milliseconds(pause_grace_ms) >= KillTime();
  }
};
CORDON_FORMAT(LiveRun, ("live_run", 2), id, name, owner, started_ms, address, command, launcher, warm, pids,
              deadline_ms, pause_grace_ms, framing)

// Answered with Ok once the sandbox is dead. The connection closes once the record is sealed.
//
// So that it works without the daemon, each run's monitor takes it too, for an id or a name, at
// Instance::KillSocket. The monitor of any other run answers with a Failure.
struct KillRequest {
  std::string run;
};
CORDON_FORMAT(KillRequest, ("launcher.kill", 1), run)

// Moves a run's time limit. Only its monitor takes it, at Instance::KillSocket. Answered with Ok.
struct ExtendRun {
  std::string run;  // Its id.
  uint64_t by_ms = 0;
  bool from_now = false;
};
CORDON_FORMAT(ExtendRun, ("launcher.extend", 1), run, by_ms, from_now)

// What is noted of a run that has copy-on-write folders, or is paused. It is also stored.
struct WorkNote {
  std::string project;        // The first of those folders.
  std::vector<Layer> layers;  // Of all of them.
  uint32_t group = 0;         // Its owner's.
  std::string fingerprint;    // Of its changes, once it has ended.
  std::optional<std::string>
      applied;  // The fingerprint of what was last applied, or empty if that was a part.
  bool is_paused = false;

  bool IsApplied() const { return !fingerprint.empty() && applied == fingerprint; }
};
CORDON_FORMAT(WorkNote, ("work_note", 1), project, layers, group, fingerprint, applied, is_paused)

// A run that is live or has ended, as its folder tells of it.
struct StoredRun {
  std::string id;
  std::string name;
  uint32_t owner = 0;
  int64_t started_ms = 0;
  bool has_changes = false;
  bool is_live = false;
  WorkNote work;

  bool HasUnappliedChanges() const { return has_changes && !work.IsApplied(); }
  bool HoldsWork() const { return HasUnappliedChanges() || work.is_paused; }
};
CORDON_FIELDS(StoredRun, id, name, owner, started_ms, has_changes, is_live, work)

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
// the seal. A live run is held still while its changes are captured, which may take kCaptureLimit.
struct OpenStored {
  enum class Part : uint8_t { kRecord, kLog, kChanges };

  std::string run;
  Part part = Part::kRecord;
};
constexpr auto NamesOf(OpenStored::Part /*tag*/) { return std::array{"record", "log", "changes"}; }
CORDON_FORMAT(OpenStored, ("launcher.open_stored", 1), run, part)

// The first answer to OpenStored if a crash left the changes on the run's disk.
struct FoldersNeeded {
  std::vector<Tree> trees;
};
CORDON_FORMAT(FoldersNeeded, ("launcher.folders_needed", 1), trees)
// Carries the client's mount namespace, and then each tree followed by its layers. The answer may take
// kCaptureLimit.
struct FoldersOpened {};
CORDON_FORMAT(FoldersOpened, ("launcher.folders_opened", 1))

inline constexpr std::chrono::hours kCaptureLimit{1};

// Sets a run's WorkNote::applied. Answered with Ok.
struct MarkApplied {
  std::string run;
  std::optional<std::string> applied;
};
CORDON_FORMAT(MarkApplied, ("launcher.mark_applied", 1), run, applied)

// Sets a run's WorkNote::is_paused. Answered with Ok.
struct MarkPaused {
  std::string run;
  bool is_paused = false;
};
CORDON_FORMAT(MarkPaused, ("launcher.mark_paused", 1), run, is_paused)

// Makes the caller's Instance::Projects. Answered with Ok.
struct MakeProjects {};
CORDON_FORMAT(MakeProjects, ("launcher.make_projects", 1))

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
    std::variant<RunRequest, StopPrograms, SaveSandbox, ContinueSandbox, MarkApplied, MarkPaused,
                 MakeProjects, ListRequest, KillRequest, ExtendRun, StopRun, StoredQuery, OpenStored,
                 FoldersOpened, RemoveStored, NetworkQuery, KeyQuery, MetricsQuery, Shutdown>;
using FromLauncher = std::variant<Ok, Failure, ProgramsStopped, SandboxSaved, LiveRun, StoredRuns,
                                  FoldersNeeded, Removed, NetworkStatus, TextReply>;
using LauncherChannel = Channel<ToLauncher, FromLauncher>;

}  // namespace cordon
