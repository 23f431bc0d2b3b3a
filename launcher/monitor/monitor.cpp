#include "launcher/monitor/monitor.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/protocol/control.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kDropsLimit{2};
constexpr std::chrono::seconds kSupervisorLimit = kGatewayStopLimit + std::chrono::seconds(5);

const StopRun kOverDiskLimit{Code::kDiskLimit, "the disk limit"};

}  // namespace

Monitor::Monitor(const Context& context, Slot& slot, Submission& submission, bool warm)
    : context_(&context),
      slot_(&slot),
      submission_(&submission),
      setup_(context, slot, submission, warm),
      kill_socket_(slot.registration.kill_listener(), setup_.run),
      next_disk_check_(After(std::chrono::seconds(1))) {}

void Monitor::Run() {
  // Whatever fails ends the run, and the loop goes on to wind it down.
  const auto attempt = [this](const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      BestEffort([&] { Stop(Failure::Of(error)); });
    }
  };
  attempt([this] {
    try {
      setup_.Prepare(*slot_, *submission_);
    } catch (const Error&) {
      // The supervisor stops the gateway at the time limit, even if we are still setting that up.
      if (Clock::now() < setup_.run.KillTime()) throw;
    }
  });
  while (!supervisor_end_ || inspection_deadline_ != kNever) attempt([this] { Turn(); });

  BestEffort([this] { slot_->gateway->cgroup.Kill(); });
  // A client that has had the run's end from the supervisor ignores this.
  BestEffort([this] { submission_->client.Post(*supervisor_end_); });
  // If this fails, the daemon tries again.
  BestEffort([this] {
    Store(*context_).Seal(setup_.folder, *setup_.record, *slot_->inspector_program, slot_->identity.ids);
  });
  flock(*setup_.record, LOCK_UN);
  kill_socket_.HangUp();
}

void Monitor::Turn() {
  Poller poller;
  phase_ == Phase::kRunning ? WatchLiveRun(poller) : WatchConclusion(poller);
  FreezeGatewayIfOutOfTime();
  if (setup_.disk_watch) setup_.disk_watch->Watch(poller);
  slot_->network.Watch(poller, [this](const FromNetplane& news) { HandleNetplane(news); });
  if (!supervisor_end_) {
    auto& supervisor = slot_->supervisor->channel;
    if (supervisor.unsent() > 0) poller.OnWritable(supervisor.fd(), [&] { supervisor.Flush(); });
    poller.OnReadable(supervisor.fd(), [&] {
      try {
        if (auto request = supervisor.TryReceive()) HandleSupervisor(std::move(*request));
        if (supervisor.closed()) supervisor.FailAsGone();
      } catch (const std::exception& error) {
        EndSupervisor(Failure::Of(error));
      }
    });
  }
  slot_->sandbox->Watch(poller);
  // Last, as the owner can keep it busy.
  kill_socket_.Watch(poller, [this](const StopRun& reason) { Stop(reason); });
  poller.RunOne();
}

// The programs run while the init saves root's system, which they can drag out. Once they have stopped, the
// save needs the gateway.
void Monitor::FreezeGatewayIfOutOfTime() {
  const bool freezes = phase_ == Phase::kRunning && setup_.is_complete && has_gateway_started_ &&
                       setup_.run.IsInPauseGrace() && !setup_.checkpoints->has_stopped_programs();
  if (freezes != std::exchange(is_gateway_frozen_, freezes))
    slot_->gateway->cgroup.Freeze(Cgroup::Part::kAll, freezes);
}

void Monitor::Extend(const ExtendRun& request) {
  const int64_t now = Clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  const int64_t deadline = std::min<int64_t>(
      (request.from_now ? now : *setup_.run.deadline_ms) + request.by_ms, now + Limits::kLongestTimeoutMs);
  setup_.run.deadline_ms = deadline;
  slot_->registration.Publish(setup_.run, nullptr);
  Tell(TimeLimitMoved{deadline});
}

void Monitor::WatchLiveRun(Poller& poller) {
  for (const ExtendRun& request : kill_socket_.TakeExtensions()) Extend(request);
  if (setup_.is_complete) WatchReviewers(poller);
  // Each would hold up the other, or spoil it.
  if (!live_capture_) setup_.steps.Watch(poller);
  poller.At(setup_.run.KillTime(), [this] { Stop(StopRun{Code::kTimeLimit}); });
  poller.At(next_disk_check_, [this] {
    next_disk_check_ = After(std::chrono::seconds(1));
    was_disk_full_ = was_disk_full_ || slot_->scratch->IsFull();
    BestEffort(
        [this] { slot_->scratch->ShareBandwidth(); });  // Only now, so that a short run never waits for it.
  });
  if (setup_.disk_watch && setup_.disk_watch->IsOverLimit()) poller.At({}, [this] { Stop(kOverDiskLimit); });
  poller.OnReadable(*signals_, [this] { Stop(StopRun{Code::kKilled, "a signal to its monitor"}); });
  submission_->client.Watch(poller, [this](auto incoming) {
    if (!incoming) Fail(Code::kPeerGone, "the client has gone");
    HandleClient(std::move(*incoming));
  });
  if (setup_.host_space) setup_.host_space->Watch(poller);
}

void Monitor::HandleClient(ClientConnection::Incoming incoming) {
  if (!setup_.is_complete) submission_->client.FailAsUnexpected();
  if (incoming.As<StopPrograms>()) {
    setup_.checkpoints->Stop();
  } else if (const auto* save = incoming.As<SaveSandbox>()) {
    setup_.checkpoints->Save(*save, std::move(incoming.fds));
  } else if (incoming.As<ContinueSandbox>()) {
    setup_.checkpoints->Continue(FdQueue(std::move(incoming.fds)).Take());
  } else {
    submission_->client.FailAsUnexpected();
  }
}

void Monitor::WatchReviewers(Poller& poller) {
  if (live_capture_ && live_capture_->IsDone()) {
    live_capture_.reset();
    Tell(Freeze{false});
  }
  if (!live_capture_ && !setup_.steps.IsBusy() && kill_socket_.HasReviewers()) {
    slot_->sandbox->PrepareToFreeze();
    live_capture_.emplace(*slot_, setup_, kill_socket_.TakeReviewers());
    Tell(Freeze{true});
  }
  if (live_capture_) live_capture_->Watch(poller);
}

void Monitor::WatchConclusion(Poller& poller) {
  poller.At(drops_deadline_, [this] { ReportStopped({}); });
  if (inspection_deadline_ == kNever) {
    poller.At(supervisor_deadline_, [this] {
      EndSupervisor({Code::kNoAnswer,
                     "the run's supervisor did not finish in time",
                     {{"part", "the run's supervisor"}}});
    });
    return;
  }
  if (drops_deadline_ != kNever) return;
  const auto inspect = [this] { Inspect(); };
  poller.At(inspection_deadline_, inspect);
  // A write may still be in the kernel until the sandbox's last process has gone.
  if (capture_) {
    capture_->inspector().Watch(poller, inspect);
  } else if (slot_->sandbox->HasExited() && !(has_begun_last_walk_ && setup_.disk_watch->IsWalking())) {
    poller.At({}, inspect);
  }
}

// Takes the next step: first the last check of an in-place workspace, and then the capture of the changes.
void Monitor::Inspect() {
  std::optional<Captured> result = Captured{};
  const OnExit finish([&] {
    if (!result) return;
    capture_.reset();
    inspection_deadline_ = kNever;
    supervisor_deadline_ = After(kSupervisorLimit);
    BestEffort([&] { Tell(WorkspaceInspected{result->files, result->git}); });
  });
  try {
    if (Clock::now() >= inspection_deadline_)
      Fail(Code::kNoAnswer, "the workspace was not dealt with in time");
    if (capture_) {
      result = capture_->inspector().TryResult<Captured>(ChangeCapture::kJob);
      if (result) capture_->Keep(*result);
    } else if (setup_.disk_watch && !std::exchange(has_begun_last_walk_, true)) {
      setup_.disk_watch->Finish(submission_->AllowsSetgid());
      result.reset();
    } else {
      if (setup_.disk_watch && setup_.disk_watch->IsOverLimit()) Tell(kOverDiskLimit);
      if (!needs_capture_) return;
      setup_.StartCapture(*slot_, capture_);
      result.reset();
    }
  } catch (const std::exception& error) {
    Failure failure = Failure::Of(error);
    if (needs_capture_) failure.facts["uncaptured"] = setup_.run.id;
    Tell(failure);
  }
}

void Monitor::HandleNetplane(const FromNetplane& news) {
  if (const auto* drops = std::get_if<Drops>(&news); drops && drops_deadline_ != kNever)
    ReportStopped(*drops);
  if (const auto* drop = std::get_if<PacketDropped>(&news)) Tell(*drop);
  if (std::holds_alternative<Tripped>(news)) Stop(Tripped{});
}

void Monitor::HandleSupervisor(Envelope<ToMonitor> incoming) {
  const auto verdict = permissions_.Judge(incoming.message, phase_);
  if (verdict == Permissions::Verdict::kForbidden) slot_->supervisor->channel.FailAsUnexpected();
  if (verdict == Permissions::Verdict::kTooLate) return;
  std::visit(Overloaded{[](Ok /*never allowed*/) {},
                        [&](const auto& request) { this->Handle(request, incoming.fds); }},
             incoming.message);
}

void Monitor::Handle(const OpenTap& /*request*/, std::vector<Fd>& /*fds*/) {
  slot_->sandbox->PrepareToFreeze();  // The supervisor parks nothing before it has a tap.
  const Fd tap = slot_->identity.Socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
  const int least = 1;  // One packet is enough to tell that there is traffic.
  setsockopt(*tap, SOL_SOCKET, SO_RCVBUF, &least, sizeof least);
  Tell(TapOpened{}, {*tap});
}

void Monitor::Handle(const OpenConsole& /*request*/, std::vector<Fd>& /*fds*/) {
  try {
    const Console console = slot_->sandbox->OpenConsole();
    std::vector<int> fds = {*console.init, *console.terminal_listener};
    if (console.terminal) fds.push_back(*console.terminal);
    Tell(ConsoleOpened{}, fds);
  } catch (const Error& error) {
    Tell(ConsoleOpened{Failure::Of(error)});
  }
}

void Monitor::Handle(const Splice& request, std::vector<Fd>& fds) {
  const auto runs = LiveRuns(context_->instance);
  const auto peer = std::ranges::find_if(runs, [&](const LiveRun& run) {
    return run.owner == setup_.run.owner && !request.run.empty() &&
           (EqualsIgnoringCase(run.name, request.run) || run.id == request.run);
  });
  Fd control = peer == runs.end() ? Fd() : ConnectToControl(context_->instance, *peer);
  if (!control) {
    Tell(PeerMissing{request});
    return;
  }
  ControlChannel(std::move(control), "another run", 0, peer->framing)
      .Post(Splice{setup_.run.id, request.port}, {*FdQueue(std::move(fds)).Take()});
}

void Monitor::Handle(const Frozen& /*answer*/, std::vector<Fd>& /*fds*/) {
  if (live_capture_) live_capture_->NoteHeld();
}

void Monitor::Handle(const GatewayStarted& /*news*/, std::vector<Fd>& /*fds*/) {
  has_gateway_started_ = true;
}

void Monitor::Handle(const Conclude& request, std::vector<Fd>& /*fds*/) {
  needs_capture_ = request.has_changes && setup_.is_complete && !setup_.shares->overlays().empty();
  if (setup_.disk_watch || needs_capture_) inspection_deadline_ = After(kCaptureLimit);
  if (setup_.host_space) setup_.host_space->Release();
  drops_deadline_ = After(kDropsLimit);
  const OnExit advance([this] { phase_ = Phase::kConcluding; });
  KillSandbox();
  if (!slot_->network.RequestDrops()) drops_deadline_ = Clock::now();
  if (!needs_capture_) fs::remove(setup_.folder / stored::kUncaptured);
}

void Monitor::ReportStopped(const Drops& drops) {
  drops_deadline_ = kNever;
  Tell(SandboxStopped{drops, was_disk_full_ || slot_->scratch->IsFull(), inspection_deadline_ != kNever,
                      setup_.host_space && setup_.host_space->WasExhausted()});
}

template <class Reason>
void Monitor::Stop(const Reason& reason) {
  const OnExit kill([this] { BestEffort([this] { KillSandbox(); }); });
  if (phase_ == Phase::kRunning || !std::same_as<Reason, StopRun>) Tell(reason);
}

void Monitor::KillSandbox() {
  if (phase_ != Phase::kRunning) return;
  phase_ = Phase::kSandboxKilled;
  setup_.steps.Cancel();
  live_capture_.reset();  // Its reviewers then get the final changes.
  supervisor_deadline_ = After(kSupervisorLimit);
  if (setup_.disk_watch) BestEffort([this] { setup_.disk_watch->Sample(); });
  slot_->sandbox->Kill();
  slot_->registration.Withdraw();
  // In case they are stopped, as they have yet to wind the run down.
  for (const Process* child : {&slot_->supervisor->process, &slot_->gateway->process})
    SendSignal(child->fd(), SIGCONT);
}

// Also for a supervisor that has finished, and closed its channel.
void Monitor::EndSupervisor(Failure failure) {
  supervisor_end_ = std::move(failure);
  supervisor_deadline_ = kNever;
  SendSignal(slot_->supervisor->process.fd(), SIGKILL);
  std::vector<Fd> none;
  if (phase_ != Phase::kConcluding) Handle(Conclude{}, none);
}

template <class Message>
void Monitor::Tell(const Message& message, const std::vector<int>& fds) {
  if (!supervisor_end_) slot_->supervisor->channel.Post(message, fds);
}

}  // namespace cordon::launcher
