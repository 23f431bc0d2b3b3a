// Between the client that holds a run and the run's supervisor.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/command.h"
#include "common/protocol/events.h"
#include "common/protocol/netplane.h"

namespace cordon {

// Carries the log if the run is detached, and then the terminal's master side if one was asked for. The
// client answers with a StartCommand.
struct SandboxReady {
  std::string id;
  std::string gateway_url;
  std::string authority;    // The certificate of the run's CA, if it has one.
  int64_t deadline_ms = 0;  // Its time limit, by the monotonic clock.
};
CORDON_FORMAT(SandboxReady, ("run.sandbox_ready", 1), id, gateway_url, authority, deadline_ms)

// The answer to DetachInit. Unless it failed, it carries the init's end of its next channel.
struct InitDetached {
  std::optional<Failure> failure;
};
CORDON_FORMAT(InitDetached, ("run.init_detached", 1), failure)

// Ends the run. The cause completes the words "the run was ended by".
struct StopRun {
  Code code = Code::kKilled;
  std::string cause;
  Facts facts;
};
CORDON_FORMAT(StopRun, ("run.stop", 2), code, cause, facts)

struct TimeLimitMoved {
  int64_t deadline_ms = 0;  // By the monotonic clock.
};
CORDON_FORMAT(TimeLimitMoved, ("run.time_limit_moved", 1), deadline_ms)

enum class Ending : uint8_t { kExited, kTimedOut, kKilled, kFailed, kPaused };
constexpr auto NamesOf(Ending /*tag*/) {
  return std::array{"exited", "timed_out", "killed", "failed", "paused"};
}

// Sent once the sandbox and the gateway are dead, and the changes are kept.
struct RunEnded {
  std::string id;
  uint64_t duration_ms = 0;
  Ending ending = Ending::kFailed;
  int status = 0;
  std::optional<Code> code;  // Unless the command exited.
  std::string cause;         // For kKilled and kFailed.
  Facts facts;
  bool out_of_memory = false;
  bool out_of_disk = false;
  bool host_out_of_disk = false;  // It was the host's disk that was full, and not the run's.
  // If the user's ceiling on disk left the run less room than its own limit: that room.
  std::optional<uint64_t> disk_under_ceiling;
  std::vector<Refusal> refusals;
  Drops drops;
  Spend spend;
  std::vector<GitPush> pushes;
  uint64_t alarms = 0;  // Distinct alarms.
  uint64_t alarm_repeats = 0;
  uint64_t changed_files = 0;
  bool changed_git = false;
};
CORDON_FORMAT(RunEnded, ("run.ended", 1), id, duration_ms, ending, status, code, cause, facts, out_of_memory,
              out_of_disk, host_out_of_disk, disk_under_ceiling, refusals, drops, spend, pushes, alarms,
              alarm_repeats, changed_files, changed_git)

using ToSupervisor = std::variant<StartCommand, SignalCommand, Splice, FilesChanged, AddSettings,
                                  UnpackFolder, DetachInit, StopRun>;
// A Failure means that the sandbox did not boot. An Access is a request that waits for a grant.
using FromSupervisor =
    std::variant<Ok, Failure, SandboxReady, InitDetached, CommandSuspended, Access, TimeLimitMoved, RunEnded>;
using SupervisorChannel = Channel<ToSupervisor, FromSupervisor>;

}  // namespace cordon
