// Acting on live runs, whichever process holds them. A `run` is a name, an id or "last".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "common/host/instance.h"
#include "common/protocol/control.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

struct RunView {
  LiveRun run;
  std::optional<RunStatus> status;  // Unset if it was not asked, is ending, or did not answer in time.
};

// The caller's runs, oldest first; for root, everyone's. With `with_status`, all are asked at once. If `only`
// is set, it names the one run to list, which must be live.
Task<std::vector<RunView>> ListLiveRuns(Instance instance, bool with_status, std::string only = {});

struct RunControl {
  LiveRun run;
  std::optional<ControlChannel> channel;  // Unset if the run is ending.

  // Throws if the run is ending.
  ControlChannel& Require();
};

Task<RunControl> ConnectToRun(Instance instance, std::string run);

enum class KillWait : uint8_t { kUntilDead, kUntilSealed };

// Returns once the run has ended. It needs no help from the run's holder or supervisor, nor from the daemon.
Task<> KillRun(Instance instance, std::string run, KillWait wait = KillWait::kUntilSealed);
// Signals the run's first command.
Task<> SendSignalToRun(Instance instance, std::string run, int signal);

Task<> ExtendTimeLimit(Instance instance, std::string run, uint64_t by_ms, bool from_now = false);

// Grants, or takes back if `grant.revoked`. Returns what changed, in words, once it is in force.
Task<std::string> ChangeGrants(Instance instance, std::string run, Grant grant);

}  // namespace cordon::client
