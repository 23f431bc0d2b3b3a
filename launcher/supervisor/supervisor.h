#pragma once

#include <optional>
#include <vector>

#include "launcher/supervisor/alarms.h"
#include "launcher/supervisor/control_server.h"
#include "launcher/supervisor/gateway_link.h"
#include "launcher/supervisor/run_state.h"

namespace cordon::launcher {

// One run's event loop: starts the command, watches over it, and tells the client how it ended. Whatever
// fails or goes away, the client included, ends the run.
class Supervisor : Immovable {
 public:
  explicit Supervisor(RunState& run);

  // Returns once the client has its answer.
  void Run();

 private:
  enum class Stage : uint8_t {
    kPreparing,   // Until the monitor, the init and the gateway are ready.
    kRunning,     // The client has been told so.
    kStopping,    // The outcome is decided, and the monitor has been told so.
    kInspecting,  // The monitor is having the changes captured.
    kDone,
  };

  void Turn();
  void WatchLiveRun(Poller& poller);
  Parking::When WhenToPark() const;
  void HandleMonitor(MonitorChannel::Incoming incoming);
  void HandleClient(Envelope<ToSupervisor> incoming);
  void HandleInit(InitChannel::Incoming incoming);
  size_t ReadTrace();
  void MoveTimeLimit(TimeLimitMoved moved);
  void AnnounceIfReady();
  void RunCommand(Envelope<ToSupervisor> command);
  void BeginDetachment(DetachInit request, const std::vector<Fd>& fds);
  void WatchDetachment(Poller& poller);
  void Conclude();
  void Finish();

  RunState* run_;
  Clock::time_point began_ = Clock::now();
  Stage stage_ = Stage::kPreparing;
  Clock::time_point stage_deadline_;
  GatewayLink gateway_;
  std::optional<ControlServer> control_;
  Alarms alarms_;
  Batching trace_batching_;
  bool is_gateways_turn_ = false;

  bool is_prepared_ = false;
  bool is_mounted_ = false;
  bool is_unpacking_ = false;
  Fd log_;
  Fd terminal_;  // Held if the client has no use for it, or the init would be hung up on.
  std::vector<Fd> upper_layers_;
  // The init's old channel, until it closes that. What we send meanwhile waits in the new one.
  std::optional<InitChannel> old_init_;
  Fd inits_next_end_;
  bool is_detached_ = false;                  // Until the client gives the command its pipes again.
  Clock::time_point died_deadline_ = kNever;  // Set once the init's channel has closed.
};

}  // namespace cordon::launcher
