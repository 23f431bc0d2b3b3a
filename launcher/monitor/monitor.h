#pragma once

#include <csignal>
#include <optional>

#include "launcher/monitor/kill_socket.h"
#include "launcher/monitor/live_capture.h"
#include "launcher/monitor/permissions.h"
#include "launcher/monitor/run_setup.h"

namespace cordon::launcher {

// Root's part in one run. It reads nothing that the sandbox or the gateway wrote: it
// does the few things that Permissions lets the supervisor ask, and enforces the limits on time and
// disk whatever the supervisor does.
class Monitor : Immovable {
 public:
  Monitor(const Context& context, Slot& slot, Submission& submission, bool warm);

  // Returns once the record is sealed. What is left to undo is the slot's.
  void Run();

 private:
  void Turn();
  void FreezeGatewayIfOutOfTime();
  void Extend(const ExtendRun& request);
  void WatchLiveRun(Poller& poller);
  void WatchConclusion(Poller& poller);
  void WatchReviewers(Poller& poller);
  void Inspect();

  void HandleClient(ClientConnection::Incoming incoming);
  void HandleNetplane(const FromNetplane& news);
  void HandleSupervisor(Envelope<ToMonitor> incoming);
  void Handle(const OpenTap& request, std::vector<Fd>& fds);
  void Handle(const OpenConsole& request, std::vector<Fd>& fds);
  void Handle(const Splice& request, std::vector<Fd>& fds);
  void Handle(const Frozen& answer, std::vector<Fd>& fds);
  void Handle(const GatewayStarted& news, std::vector<Fd>& fds);
  void Handle(const Conclude& request, std::vector<Fd>& fds);

  // Tells the supervisor why, and kills the sandbox.
  template <class Reason>
  void Stop(const Reason& reason);
  void KillSandbox();
  void ReportStopped(const Drops& drops);
  void EndSupervisor(Failure failure);
  template <class Message>
  void Tell(const Message& message, const std::vector<int>& fds = {});

  const Context* context_;
  Slot* slot_;
  Submission* submission_;
  Fd signals_ = CatchSignals({SIGTERM, SIGINT});
  RunSetup setup_;
  KillSocket kill_socket_;
  Permissions permissions_;
  Phase phase_ = Phase::kRunning;

  bool has_gateway_started_ = false;
  bool is_gateway_frozen_ = false;
  bool was_disk_full_ = false;
  Clock::time_point next_disk_check_;

  std::optional<Failure> supervisor_end_;  // Set once it has gone: what the client is told if it still waits.
  Clock::time_point supervisor_deadline_ = kNever;
  Clock::time_point drops_deadline_ = kNever;       // While the netplane's count is awaited.
  Clock::time_point inspection_deadline_ = kNever;  // While the workspace is yet to be dealt with.
  bool has_begun_last_walk_ = false;
  bool needs_capture_ = false;
  std::optional<LiveCapture> live_capture_;
  std::optional<ChangeCapture> capture_;
};

}  // namespace cordon::launcher
