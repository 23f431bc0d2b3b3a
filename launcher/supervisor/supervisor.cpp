#include "launcher/supervisor/supervisor.h"

#include <unistd.h>

#include <algorithm>

#include "common/policy/guest.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kSetupLimit{30};
constexpr int kLastTraceBatches = 64;  // More than the trace's socket can hold.

// A program may name a file of the workspace by either of its paths.
std::vector<AlarmRule> WithWorkspacePath(const Policy& policy) {
  std::vector<AlarmRule> rules = policy.alarm;
  const std::string work = fmt::format("{}/", guest::kWork);
  const std::string own = GuestWorkspace(policy) + "/";
  for (const AlarmRule& rule : policy.alarm) {
    for (const auto& [from, to] : {std::pair(work, own), std::pair(own, work)}) {
      if (from != to && rule.pattern.starts_with(from))
        rules.push_back({rule.on, to + rule.pattern.substr(from.size()), rule.kills});
    }
  }
  return rules;
}

}  // namespace

Supervisor::Supervisor(RunState& run)
    : run_(&run),
      stage_deadline_(run.assignment.has_earlier_changes || run.policy().root ||
                              run.sandbox.settings().is_restored
                          ? After(kCaptureLimit)
                          : After(kSetupLimit)),
      gateway_(run),
      control_(std::in_place, run, gateway_),
      alarms_(WithWorkspacePath(run.policy()), run.recorder, run.outcome, run.counters),
      is_mounted_(run.sandbox.settings().is_restored) {
  if (run.policy().root) alarms_.ExpectRoot();
  run.outcome.summary().id = run.assignment.run.id;
}

void Supervisor::Run() {
  while (stage_ != Stage::kDone || !gateway_.HasStopped()) {
    try {
      Turn();
    } catch (const std::exception& error) {
      // A failure while stopping must reach the client too.
      if (stage_ >= Stage::kStopping && run_->outcome.summary().ending != Ending::kFailed)
        run_->outcome.Reopen();
      run_->outcome.Fail(Failure::Of(error));
    }
  }
  Finish();
}

void Supervisor::Turn() {
  if (run_->outcome.IsDecided() && stage_ < Stage::kStopping) Conclude();

  Poller poller;
  if (stage_ != Stage::kDone) {
    run_->monitor.Watch(poller, [this](auto incoming) {
      if (!incoming) std::_Exit(1);  // The kernel is about to kill us, and all the rest.
      HandleMonitor(std::move(*incoming));
    });
    poller.At(stage_deadline_, [this] {
      if (stage_ == Stage::kPreparing) {
        if (is_prepared_ && is_mounted_) Fail(Code::kNoAnswer, "the gateway did not start in time");
        is_prepared_ ? run_->sandbox.init().FailAsLate() : run_->monitor.FailAsLate();
      }
      stage_ = Stage::kDone;
      run_->monitor.FailAsLate();
    });
  }
  if (stage_ < Stage::kStopping) WatchLiveRun(poller);
  // The agent can keep either of these busy, so they come last and take turns.
  is_gateways_turn_ = !is_gateways_turn_;
  if (is_gateways_turn_) gateway_.Watch(poller);
  if (stage_ < Stage::kStopping && (is_mounted_ || run_->policy().root)) {
    trace_batching_.Watch(poller, run_->sandbox.trace().fd(),
                          [this] { trace_batching_.NoteBatch(ReadTrace()); });
  }
  if (!is_gateways_turn_) gateway_.Watch(poller);
  poller.RunOne();
  if (stage_ == Stage::kPreparing) AnnounceIfReady();
}

void Supervisor::WatchLiveRun(Poller& poller) {
  SandboxHandle& sandbox = run_->sandbox;
  poller.At(run_->assignment.run.KillTime(), [this] { run_->outcome.Stop({Code::kTimeLimit}); });
  run_->parking.Watch(poller, WhenToPark());
  if (!is_detached_) control_->Watch(poller);
  if (old_init_) WatchDetachment(poller);
  if (Fd& signals = sandbox.handles().terminal_signals; signals && sandbox.init().unsent() == 0) {
    poller.OnReadable(*signals, [&] {
      uint8_t signal = 0;
      if (read(*signals, &signal, 1) == 1) {
        sandbox.init().Post(SignalForeground{signal});
      } else {
        signals = {};
      }
    });
  }
  run_->client.Watch(poller, [this](auto incoming) {
    if (!incoming) Fail(Code::kPeerGone, "the client has gone");
    HandleClient(std::move(*incoming));
  });
  if (sandbox.init().closed()) {
    const auto died = [&] { run_->outcome.Fail(sandbox.WhyItDied("died")); };
    poller.OnReadable(*sandbox.handles().runtime, died);
    poller.At(died_deadline_, died);
  } else {
    sandbox.init().Watch(poller, [this](auto incoming) {
      died_deadline_ = After(std::chrono::seconds(1));
      if (incoming) HandleInit(std::move(*incoming));
    });
  }
}

Parking::When Supervisor::WhenToPark() const {
  if (!control_->IsOpen() || is_detached_) return Parking::When::kNever;
  // It is the client that pauses the run, and the agent can suspend that.
  if (run_->assignment.run.IsInPauseGrace()) return Parking::When::kAlways;
  const bool is_attended = control_->HasVisitors() || run_->assignment.terminal || run_->serves_others;
  return is_attended ? Parking::When::kNever : Parking::When::kIfIdle;
}

void Supervisor::HandleMonitor(MonitorChannel::Incoming incoming) {
  Outcome& outcome = run_->outcome;
  RunEnded& summary = outcome.summary();
  std::visit(
      Overloaded{
          [&](const SetUpMounts& mounts) { run_->sandbox.init().Post(mounts); },
          [&](const RunPrepared& prepared) {
            FdQueue fds(std::move(incoming.fds));
            log_ = fds.Take(prepared.has_log);
            while (upper_layers_.size() < prepared.upper_layers) upper_layers_.push_back(fds.Take());
            is_prepared_ = true;
          },
          [&](Freeze request) {
            if (stage_ >= Stage::kStopping) return;
            run_->parking.Hold(request.frozen);
            if (request.frozen) run_->monitor.Post(Frozen{});
          },
          [&](TapOpened /*answer*/) { run_->parking.SetTap(FdQueue(std::move(incoming.fds)).Take()); },
          [&](const ConsoleOpened& answer) {
            if (control_) control_->sessions().TakeConsole(answer, std::move(incoming.fds));
          },
          [&](const PeerMissing& answer) { gateway_.RecordMissingPeer(answer.splice); },
          [&](const StopRun& reason) {
            // We may have seen the sandbox die before we heard why, and a short run can outrun the
            // disk's limit.
            const bool is_over_disk = reason.code == Code::kDiskLimit && summary.ending == Ending::kExited;
            if (summary.code == Code::kSandboxFailed || is_over_disk) outcome.Reopen();
            summary.out_of_disk = summary.out_of_disk || reason.code == Code::kDiskLimit;
            outcome.Stop(reason);
          },
          [&](TimeLimitMoved moved) { MoveTimeLimit(moved); },
          [&](const Failure& failure) {
            if (!failure.facts.contains(kRuntimeSaysWhy)) failure.Throw();
            throw Error(failure.code, fmt::format("{}: {}", failure.message, run_->sandbox.RuntimesWords()));
          },
          [&](Tripped /*news*/) { alarms_.TakeTripwire(); },
          [&](const PacketDropped& drop) { run_->recorder.Write("drop", Encode(drop).as_object()); },
          [&](const SandboxStopped& stopped) {
            summary.drops = stopped.drops;
            summary.host_out_of_disk = stopped.host_out_of_disk;
            summary.out_of_disk = summary.out_of_disk || stopped.out_of_disk;
            stage_ = stopped.is_inspecting ? Stage::kInspecting : Stage::kDone;
            stage_deadline_ = After(kCaptureLimit + kReplyLimit);
          },
          [&](const WorkspaceInspected& inspected) {
            summary.changed_files = inspected.changed_files;
            summary.changed_git = inspected.changed_git;
            stage_ = Stage::kDone;
          },
          [&](const auto& /*for an earlier stage*/) { run_->monitor.FailAsUnexpected(); },
      },
      incoming.message);
}

void Supervisor::MoveTimeLimit(TimeLimitMoved moved) {
  const int64_t more =
      moved.deadline_ms - *std::exchange(run_->assignment.run.deadline_ms, moved.deadline_ms);
  run_->recorder.Write("extension", {{"by", (more < 0 ? "-" : "") + FormatDuration(std::abs(more))}});
  run_->client.Post(moved);
}

void Supervisor::AnnounceIfReady() {
  if (!is_prepared_ || !is_mounted_ || !gateway_.ready() || run_->outcome.IsDecided()) return;
  terminal_ = ReceiveTerminal(*run_->sandbox.handles().console_listener);
  std::vector<Fd> handed;
  if (log_) handed.push_back(std::move(log_));
  if (run_->assignment.terminal) handed.push_back(std::move(terminal_));
  run_->client.Post(SandboxReady{run_->assignment.run.id, run_->assignment.gateway_url,
                                 gateway_.ready()->authority, *run_->assignment.run.deadline_ms},
                    Borrow(handed));
  if (run_->policy().pauses_on_timeout) run_->monitor.Post(GatewayStarted{});
  stage_ = Stage::kRunning;
  stage_deadline_ = kNever;
}

void Supervisor::HandleClient(Envelope<ToSupervisor> incoming) {
  if (run_->parking.IsParked()) run_->parking.Wake();
  InitChannel& init = run_->sandbox.init();
  if (const auto* stop = incoming.As<StopRun>()) {
    run_->outcome.Stop(*stop);
  } else if (stage_ != Stage::kRunning ||
             (incoming.As<StartCommand>() && control_->IsOpen() && !is_detached_)) {
    run_->client.FailAsUnexpected();
  } else if (const auto* signal = incoming.As<SignalCommand>()) {
    init.Post(*signal);
  } else if (const auto* splice = incoming.As<Splice>()) {
    run_->serves_others = true;
    init.Post(*splice, Borrow(incoming.fds));
  } else if (const auto* changed = incoming.As<FilesChanged>()) {
    if (init.unsent() == 0) init.Post(*changed);
  } else if (const auto* unpack = incoming.As<UnpackFolder>()) {
    if (control_->IsOpen() || std::exchange(is_unpacking_, true)) run_->client.FailAsUnexpected();
    init.Post(*unpack, Borrow(incoming.fds));
  } else if (const auto* detach = incoming.As<DetachInit>()) {
    BeginDetachment(*detach, incoming.fds);
  } else if (const auto* settings = incoming.As<AddSettings>()) {
    control_->AddVariables(settings->env);
    init.Post(*settings);
  } else {
    RunCommand(std::move(incoming));
  }
}

void Supervisor::RunCommand(Envelope<ToSupervisor> command) {
  StartCommand& start = *command.As<StartCommand>();
  run_->sandbox.init().Post(start, Borrow(command.fds));
  if (const auto input = static_cast<size_t>(start.streams[0]); input < command.fds.size())
    run_->parking.SetInput(std::move(command.fds[input]));
  if (std::exchange(is_detached_, false)) {
    run_->parking.Wake();  // Now runsc has to reach it again.
  } else {
    control_->Open(std::move(start.env));
  }
}

void Supervisor::BeginDetachment(DetachInit request, const std::vector<Fd>& fds) {
  if (!control_->IsOpen() || is_detached_) run_->client.FailAsUnexpected();
  if (!request.ends_execs && !control_->sessions().empty()) {
    run_->client.Post(InitDetached{
        Failure{Code::kConflict,
                "a command of `cordon exec`, `cp` or ssh is running in it, and could not be saved"}});
    return;
  }
  is_detached_ = true;
  InitChannel& init = run_->sandbox.init();
  init.Post(request, Borrow(fds));
  auto [ours, theirs] = MakeSocketPair();
  old_init_ = std::exchange(init, {std::move(ours), init.peer(), kMaxFromSandbox});
  inits_next_end_ = std::move(theirs);
}

void Supervisor::WatchDetachment(Poller& poller) {
  old_init_->Watch(poller, [this](auto incoming) {
    if (incoming) {
      HandleInit(std::move(*incoming));
      return;
    }
    old_init_.reset();
    run_->client.Post(InitDetached{}, {*std::exchange(inits_next_end_, {})});
  });
}

void Supervisor::HandleInit(InitChannel::Incoming incoming) {
  if (const auto* exited = incoming.As<CommandExited>()) {
    // A command cannot outrun an alarm by exiting.
    for (int batch = 0; batch < kLastTraceBatches && ReadTrace() > 0; ++batch) {
    }
    run_->outcome.Exit(exited->status);
  } else if (const auto* failure = incoming.As<Failure>()) {
    Fail(Code::kSandboxFailed, "the sandbox failed: {}", failure->message);
  } else if (incoming.As<CommandSuspended>()) {
    if (run_->client.unsent() == 0) run_->client.Post(CommandSuspended{});
  } else if (!is_mounted_ || is_unpacking_) {
    // So far they are the init's own.
    while (!run_->sandbox.trace().Take().empty()) {
    }
    is_mounted_ = true;
    if (std::exchange(is_unpacking_, false)) run_->client.Post(Ok{});
  } else {
    run_->sandbox.init().FailAsUnexpected();
  }
}

size_t Supervisor::ReadTrace() {
  const std::vector<TraceEvent> events = run_->sandbox.trace().Take();
  if (!is_mounted_ || is_unpacking_)
    return events.size();  // The init opens a file for each that it restores.
  for (const TraceEvent& event : events) {
    alarms_.Take(event);
    if (run_->outcome.IsDecided()) run_->sandbox.Kill();
  }
  return events.size();
}

void Supervisor::Conclude() {
  stage_ = Stage::kStopping;
  stage_deadline_ = After(kReplyLimit);
  gateway_.Stop();
  control_.reset();
  launcher::Conclude request;
  const OnExit ask([&] { BestEffort([&] { run_->monitor.Post(request); }); });
  // The monitor looks at what a live sandbox has written in place before it kills that.
  if (!run_->policy().workspace.in_place || run_->outcome.summary().ending != Ending::kExited)
    run_->sandbox.Kill();
  request.has_changes =
      std::ranges::any_of(upper_layers_, [](const Fd& upper) { return CountEntries(*upper, 1) > 0; });
}

void Supervisor::Finish() {
  Outcome& outcome = run_->outcome;
  RunEnded& summary = outcome.summary();
  try {
    summary.duration_ms = (Clock::now() - began_) / std::chrono::milliseconds(1);
    if (summary.out_of_disk) summary.disk_under_ceiling = run_->assignment.disk_under_ceiling;
    summary.out_of_memory = run_->sandbox.RanOutOfMemory();
    if (summary.out_of_memory && summary.code == Code::kSandboxFailed) {
      outcome.Reopen();  // The kernel chose the Sentry.
      outcome.Stop({Code::kMemoryLimit, "the memory limit"});
    }
    alarms_.WriteRepeats();
    run_->recorder.WriteExit(summary);
  } catch (const std::exception& error) {
    if (summary.ending != Ending::kFailed) outcome.Reopen();
    outcome.Fail(Failure::Of(error));
  }
  if (summary.ending == Ending::kFailed) ++run_->counters.failed_runs;
  run_->client.Send(summary);
}

}  // namespace cordon::launcher
