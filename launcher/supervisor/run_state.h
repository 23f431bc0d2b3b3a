#pragma once

#include "common/base/owned.h"
#include "launcher/shared/counters.h"
#include "launcher/shared/supervisor_protocol.h"
#include "launcher/supervisor/outcome.h"
#include "launcher/supervisor/parking.h"
#include "launcher/supervisor/recorder.h"
#include "launcher/supervisor/sandbox_handle.h"

namespace cordon::launcher {

using MonitorChannel = Channel<ToMonitor, FromMonitor>;

// What the parts of a supervisor share.
struct RunState : Immovable {
  RunState(MonitorChannel& to_monitor, SandboxHandle& booted, Assign assigned, Fd record)
      : monitor(to_monitor),
        sandbox(booted),
        assignment(std::move(assigned)),
        client(std::move(sandbox.handles().client), "the client"),
        counters(Counters::Map(*sandbox.handles().counters)),
        recorder(std::move(record), assignment.chain),
        parking(sandbox, [this] { monitor.Post(OpenTap{}); }) {}

  const Policy& policy() const { return assignment.policy; }
  void RequireTimeLeft() const {
    if (!assignment.run.IsInPauseGrace()) return;
    Fail(Code::kConflict,
         "the run is out of time and waits to be paused; use `fg` if its `cordon` is suspended, or add time "
         "with `cordon grant --timeout`");
  }

  MonitorChannel& monitor;
  SandboxHandle& sandbox;
  Assign assignment;
  Channel<FromSupervisor, ToSupervisor> client;
  Counters& counters;
  Recorder recorder;
  Outcome outcome;
  Parking parking;
  bool serves_others = false;  // Over sockets whose traffic parking cannot see.
};

}  // namespace cordon::launcher
