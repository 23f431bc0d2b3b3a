// Between a run's monitor, which is root, and its supervisor, which is not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/init.h"
#include "common/protocol/launcher.h"
#include "common/stored/record.h"

namespace cordon::launcher {

// ---- From the monitor.

// The first message. It is answered with Ok once the init has reached the gateway's port; a supervisor whose
// sandbox does not boot tells the client why, and exits.
//
// Carries the descriptors of SupervisorHandles, in their order.
struct Supervise {
  Handshake handshake;
  bool traced = false;
  bool has_client = false;  // Not if the sandbox is booted ahead.
  uint64_t park_above = 0;
  uint64_t thaw_less_above = 1;  // Sandboxes on the host.
  std::string link;
  bool is_restored = false;  // Then there is no init until RunPrepared, and it is set up already.
};
CORDON_FORMAT(Supervise, ("supervisor.supervise", 1), handshake, traced, has_client, park_above,
              thaw_less_above, link, is_restored)

// All that a supervisor can reach. It can open nothing.
struct SupervisorHandles {
  Fd init;
  Fd gateway;
  Fd control_listener;
  Fd console_listener;  // The runtime sends the terminal here.
  Fd runtime;           // A pidfd.
  Fd runtime_log;
  Fd kill_sandbox;  // This and the next five are files of the run's cgroups.
  Fd kill_gateway;
  Fd freeze;
  Fd cpu_statistics;
  Fd memory_statistics;
  Fd memory_events;
  Fd link_statistics;  // /proc/net/dev.
  Fd registry;         // The folder, to count the sandboxes by.
  Fd counters;
  Fd trace_listener;    // If it is traced.
  Fd terminal_signals;  // If it is restored.
  Fd client;            // If it has one.

  auto All() {
    return std::array{&init,
                      &gateway,
                      &control_listener,
                      &console_listener,
                      &runtime,
                      &runtime_log,
                      &kill_sandbox,
                      &kill_gateway,
                      &freeze,
                      &cpu_statistics,
                      &memory_statistics,
                      &memory_events,
                      &link_statistics,
                      &registry,
                      &counters,
                      &trace_listener,
                      &terminal_signals,
                      &client};
  }
};

// A run has the sandbox. Carries the record, for appending only, and the client's channel unless that came
// with Supervise.
struct Assign {
  LiveRun run;
  Policy policy;
  bool terminal = false;
  std::string gateway_url;
  Chain chain;  // After the record's first line, which the monitor wrote.
  std::optional<uint64_t> disk_under_ceiling;
  bool has_earlier_changes = false;  // Then RunPrepared may take kCaptureLimit.
};
CORDON_FORMAT(Assign, ("supervisor.assign", 1), run, policy, terminal, gateway_url, chain, disk_under_ceiling,
              has_earlier_changes)

// SetUpMounts is passed on to the init. This follows the last, and carries the log if the run is detached,
// then the upper layer of each copy-on-write folder.
struct RunPrepared {
  bool has_log = false;
  uint64_t upper_layers = 0;
};
CORDON_FORMAT(RunPrepared, ("supervisor.prepared", 1), has_log, upper_layers)

// Freezes the sandbox until further notice, which is answered with Frozen, or thaws it.
struct Freeze {
  bool frozen = false;
};
CORDON_FORMAT(Freeze, ("supervisor.freeze", 1), frozen)
struct Frozen {};
CORDON_FORMAT(Frozen, ("monitor.frozen", 1))

// ---- From the supervisor, each with its answer. monitor/permissions.h says when each may be asked.

// From now on, the gateway of a run that pauses at its time limit is frozen there. It has no answer.
struct GatewayStarted {};
CORDON_FORMAT(GatewayStarted, ("monitor.gateway_started", 1))

struct OpenTap {};
CORDON_FORMAT(OpenTap, ("monitor.open_tap", 1))

// Carries a packet socket that sees the sandbox's own network, and no other.
struct TapOpened {};
CORDON_FORMAT(TapOpened, ("supervisor.tap_opened", 1))

// Starts a second init, with a terminal of its own.
struct OpenConsole {};
CORDON_FORMAT(OpenConsole, ("monitor.open_console", 1))

// Unless it failed, carries the init's channel, the listener that the runtime sends the terminal to, and
// then the terminal itself if the monitor made it.
struct ConsoleOpened {
  std::optional<Failure> failure;
};
CORDON_FORMAT(ConsoleOpened, ("supervisor.console_opened", 1), failure)

// A Splice has the monitor pass its socket to another run of the same user. Only a failure is answered.
struct PeerMissing {
  Splice splice;
};
CORDON_FORMAT(PeerMissing, ("supervisor.peer_missing", 1), splice)

// The run is over. Answered with SandboxStopped.
struct Conclude {
  bool has_changes = true;
};
CORDON_FORMAT(Conclude, ("monitor.conclude", 1), has_changes)

struct SandboxStopped {
  Drops drops;
  bool out_of_disk = false;
  bool is_inspecting = false;  // WorkspaceInspected follows, within kCaptureLimit.
  bool host_out_of_disk = false;
};
CORDON_FORMAT(SandboxStopped, ("supervisor.sandbox_stopped", 1), drops, out_of_disk, is_inspecting,
              host_out_of_disk)

struct WorkspaceInspected {
  uint64_t changed_files = 0;
  bool changed_git = false;
};
CORDON_FORMAT(WorkspaceInspected, ("supervisor.workspace_inspected", 1), changed_files, changed_git)

// A fact of a Failure whose cause is in the runtime's log, which root does not read.
inline constexpr const char* kRuntimeSaysWhy = "runtime_says_why";

// StopRun and Failure say that the monitor has ended the run, and why. The netplane's news is passed on.
using FromMonitor = std::variant<Supervise, SetUpMounts, Assign, RunPrepared, Freeze, TapOpened,
                                 ConsoleOpened, PeerMissing, SandboxStopped, WorkspaceInspected,
                                 TimeLimitMoved, StopRun, Failure, Tripped, PacketDropped>;
using ToMonitor = std::variant<Ok, OpenTap, OpenConsole, Splice, Frozen, GatewayStarted, Conclude>;
inline constexpr size_t kMaxToMonitor = 512;

// The supervisor has this long to wind the gateway down and write the record's last line.
inline constexpr std::chrono::seconds kGatewayStopLimit{10};

}  // namespace cordon::launcher
