#include "launcher/supervisor/run.h"

#include <unistd.h>

#include <algorithm>

#include "common/policy/rules.h"
#include "launcher/host/ceilings.h"
#include "launcher/host/store.h"
#include "launcher/sandbox/rootfs.h"
#include "launcher/supervisor/alarms.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kSetupLimit{30};
constexpr std::chrono::seconds kGatewayStopLimit{10};
// Trace points and the gateway's events are read in batches, as waking for each would slow the run.
constexpr std::chrono::milliseconds kBatchTime{5};
constexpr size_t kFullBatch = 200;

RunInfo Register(const Context& context, Cell& cell, const Order& order, bool warm) {
  RunInfo info{cell.registration.id(),
               order.request.name,
               order.caller.uid,
               NowMs(),
               FormatIpv4(cell.network.lease().subnet.Sandbox()),
               {},
               getpid(),
               warm};
  for (size_t room = 4 * kKiB; const std::string& word : order.request.command) {  // Enough to know it by.
    if (room == 0) break;
    room -= std::min(room, info.command.emplace_back(word.substr(0, room)).size() + 1);
  }
  cell.registration.Publish(info, !info.name.empty() || !order.caller.IsRoot(),
                            [&](const auto& live) { Admit(context, order, live); });
  ++(warm ? context.counters->warm_starts : context.counters->cold_starts);
  return info;
}

}  // namespace

Run::Run(const Context& context, Cell& cell, Order& order, bool warm)
    : context_(&context),
      cell_(&cell),
      order_(&order),
      info_(Register(context, cell, order, warm)),
      recorder_(context, info_, order.request.policy),
      parking_(context, cell.sandbox->cgroup(), cell.network.lease().link_index) {}

void Run::Live() {
  try {
    Prepare();
    Supervise();
  } catch (const std::exception& error) {
    End(Ending::kFailed, 125, error.what());
  }
  Conclude();
  order_->cli.TrySend(summary());
  for (Channel& killer : killers_) killer.TrySend(Ok{});
  recorder_.Flush();
}

void Run::Prepare() {
  const auto deadline = Clock::now() + kSetupLimit;
  const Offered& offered = order_->offered;
  const LeaseGranted& lease = cell_->network.lease();
  std::vector<int> sockets = cell_->network.GatewaySockets();
  sockets.push_back(*offered.secrets);
  cell_->gateway->channel().Send(GatewaySetup{policy(), lease}, sockets);
  order_->offered.secrets = {};
  if (!policy().direct.empty()) cell_->network.Ask<Ok>(OpenDirect{policy().direct, policy().deny});

  const Offer offer{&order_->caller, *offered.mount_namespace, cell_->ids};
  furnish_ = {cell_->placements, sandbox().runtime().SharesKernel(), order_->SandboxShape().allows_setgid};
  if (offered.workspace) {
    workspace_.emplace(cell_->stage, *cell_->scratch, offer, order_->request, *offered.workspace,
                       *offered.git_dir);
    furnish_.placements.pop_back();  // The empty /work.
    std::ranges::copy(workspace_->placements(), std::back_inserter(furnish_.placements));
  }
  for (size_t i = 0; i < policy().mounts.size(); ++i) {
    const auto& [source, target] = policy().mounts[i];
    const Fd mount = MountForRun(offer, *offered.mounts[i], source, Writes::kRefused);
    if (!offered.image) MakeMountPoint(cell_->stage / "root", target, S_ISDIR(StatusOf(*mount).st_mode));
    furnish_.placements.push_back({cell_->stage.ShowShared(*mount, std::to_string(i)), target});
  }
  sandbox().init().Send(furnish_);

  cell_->scratch->Keep(recorder_.folder() / stored::kDisk);
  if (workspace_ && !workspace_->IsCopyOnWrite()) {
    watched_folder_ = Open(workspace_->path(), O_RDONLY);
    watch_.emplace(*watched_folder_, policy().limits.disk, sandbox().cgroup());
  }
  std::vector<Fd> handed;
  terminal_ = sandbox().console().TakeTerminal();
  if (order_->request.detached) {
    handed.push_back(Lock(recorder_.folder() / stored::kLog, O_RDWR | O_CREAT));
    // For their quota.
    Check(fchown(*handed.back(), order_->caller.uid, order_->caller.gid), "hand over the log");
  } else if (order_->request.terminal) {
    handed.push_back(std::move(terminal_));
  }

  const auto gateway = cell_->gateway->channel().Expect<GatewayReady>(nullptr, deadline);
  sandbox().init().Expect<Ok>(nullptr, deadline);
  order_->cli.Send(SandboxReady{info_.id, lease.GatewayUrl(), gateway.authority}, Borrow(handed));
  if (cell_->trace) cell_->trace->Take();  // So far they are the init's own.
}

// The chatty ones come last, so that they cannot hide the rest. Other launchers wait for the command.
std::vector<int> Run::Awaited(bool resting) {
  std::vector<int> fds = {*stop_,
                          env_ ? cell_->registration.listener() : -1,
                          cell_->network.fd(),
                          parking_.Wakers()[0],
                          parking_.Wakers()[1],
                          workspace_ && workspace_->gate() ? workspace_->gate()->fd() : -1};
  for (const Visit& visit : visits_) fds.push_back(visit.cli.fd());
  fds.insert(fds.end(), {order_->cli.fd(), sandbox().init().fd()});
  if (!resting)
    fds.insert(fds.end(), {cell_->trace ? cell_->trace->fd() : -1, cell_->gateway->channel().fd()});
  return fds;
}

void Run::Supervise() {
  const auto deadline = Clock::now() + std::chrono::milliseconds(policy().limits.timeout_ms);
  for (auto next_tick = Clock::now() + std::chrono::milliseconds(100); !ended_;) {
    const bool resting = Clock::now() < next_batch_;
    const auto wake = std::min({deadline, watch_ ? next_tick : kNever, parking_.next_step(),
                                grants_.NextExpiry(), resting ? next_batch_ : kNever});
    if (const auto ready = AwaitReadable(Awaited(resting), wake)) Attend(*ready);
    if (Clock::now() >= deadline) End(Ending::kTimedOut, 124);
    for (const Grant& grant : grants_.TakeExpired()) Announce(grant, "expiry");
    if (Clock::now() >= parking_.next_step())
      parking_.Step(env_ && !order_->request.terminal && visits_.empty() && !serves_others_);
    if (Clock::now() < next_tick) continue;
    Tick();
    next_tick = Clock::now() + std::chrono::milliseconds(watch_ ? 100 : 900);
  }
}

void Run::Attend(int ready) {
  if (ready == *stop_) {
    Kill("a signal to its launcher");
  } else if (ready == cell_->registration.listener()) {
    OnControl();
  } else if (ready == cell_->network.fd()) {
    cell_->network.Receive();
    ReadNetplane();
  } else if (ready == order_->cli.fd()) {
    OnCli();
  } else if (ready == sandbox().init().fd()) {
    OnInit();
  } else if (ready == cell_->gateway->channel().fd() || (cell_->trace && ready == cell_->trace->fd())) {
    ReadBatch();
  } else if (workspace_ && workspace_->gate() && ready == workspace_->gate()->fd()) {
    workspace_->gate()->Answer();
  } else {
    visits_.remove_if([&](const Visit& visit) { return visit.cli.fd() == ready; });
    parking_.Wake();
  }
}

void Run::Tick() {
  cell_->network.Resume();
  const bool workspace_full = watch_ && watch_->IsOverLimit();
  summary().out_of_disk = summary().out_of_disk || workspace_full || cell_->scratch->IsFull();
  if (workspace_full) Kill("the disk limit");
}

void Run::OnCli() {
  auto envelope = order_->cli.Receive();
  if (!envelope) Fail("the CLI has gone");
  if (parking_.IsParked()) parking_.Wake();
  if (const auto* covers = envelope->As<CoverList>();
      covers && workspace_ && !std::exchange(covered_, true)) {
    workspace_->Apply(*covers);
    workspace_->NoteIn(recorder_.folder());
    StartCommandIfCovered();
  } else if (envelope->As<StartCommand>() && !command_ && !env_) {
    command_ = std::move(envelope);
    StartCommandIfCovered();
  } else if (const auto* stop = envelope->As<StopRun>()) {
    Kill(stop->cause.substr(0, 200));
  } else if (envelope->As<SignalCommand>() || envelope->As<Splice>()) {
    serves_others_ = serves_others_ || envelope->As<Splice>();
    // If it has gone, OnInit will say why.
    sandbox().init().TrySend(envelope->message, Borrow(envelope->fds));
  } else {
    Fail("the CLI spoke out of turn");
  }
}

void Run::StartCommandIfCovered() {
  if (!command_ || (workspace_ && !covered_ && (furnish_.shares_kernel || !workspace_->TryGate()))) return;
  Envelope command = *std::exchange(command_, std::nullopt);
  sandbox().init().TrySend(command.message, Borrow(command.fds));
  const StartCommand& start = *command.As<StartCommand>();
  env_ = start.env;
  if (const auto input = static_cast<size_t>(start.streams[0]); input < command.fds.size())
    parking_.Watch(std::move(command.fds[input]));
}

void Run::OnInit() {
  auto envelope = sandbox().init().Receive();
  if (!envelope) Fail("the sandbox died: {}", sandbox().LastWords());
  if (const auto* exited = envelope->As<CommandExited>()) {
    // A command cannot outrun an alarm by exiting.
    for (int batch = 0; cell_->trace && batch < 16 && AwaitReadable(cell_->trace->fd(), Clock::now());
         ++batch)
      ReadTrace();
    End(Ending::kExited, exited->status & 0xff);
  } else if (const auto* failure = envelope->As<Failure>()) {
    Fail("cannot start the command: {}", failure->message);
  } else if (envelope->As<CommandSuspended>()) {
    order_->cli.Send(CommandSuspended{});
  } else {
    Fail("the sandbox sent an unexpected message");
  }
}

bool Run::ReadGateway(Clock::time_point deadline) {
  auto event = cell_->gateway->channel().Receive(deadline);
  if (!event) return false;
  if (const auto* splice = event->As<Splice>()) {
    SpliceToPeer(*splice, event->fds);
  } else if (event->As<Ok>() && unanswered_ > 0) {
    --unanswered_;
  } else {
    recorder_.Take(event->message);
  }
  if (const auto* access = event->As<Access>(); access && access->kind == "ask") {
    asking_ = AllowArgument({access->host, access->port});
    if (AwaitWritable(order_->cli.fd(), Clock::now())) order_->cli.TrySend(*access);
  }
  if (const auto* refusal = event->As<Refusal>(); refusal && refusal->reason.contains("no one granted"))
    asking_.clear();
  return true;
}

void Run::ReadNetplane() {
  for (const Message& news : cell_->network.TakeNews()) {
    if (std::holds_alternative<PacketDropped>(news)) recorder_.Take(news);
    if (!std::holds_alternative<Tripped>(news)) continue;
    ended_ = false;  // This is the cause, whatever was noticed first.
    Kill("the tripwire: gVisor itself executed a program on the host");
    ++summary().alarms;
    ++context_->counters->alarms;
    recorder_.Write(
        "alarm",
        {{"on", "tripwire"}, {"subject", "gVisor executed a program on the host"}, {"action", "kill"}});
  }
}

void Run::ReadBatch() {
  size_t events = 0;
  for (; events < kFullBatch && AwaitReadable(cell_->gateway->channel().fd(), Clock::now()); ++events) {
    if (!ReadGateway()) Fail("the gateway has stopped");
  }
  if (cell_->trace) events += ReadTrace();
  if (events < kFullBatch) next_batch_ = Clock::now() + kBatchTime;
}

size_t Run::ReadTrace() {
  const std::vector<Act> acts = cell_->trace->Take();
  for (const Act& act : acts) {
    const std::string subject = act.subject.substr(0, 1024);
    if (act.on == "exec") recorder_.Write("exec", {{"program", subject}, {"by", act.program}});
    const AlarmRule* rule = FindAlarm(policy().alarm, act);
    if (!rule) continue;
    if (rule->kills) sandbox().cgroup().Kill();
    if (rule->kills) Kill(fmt::format("an alarm: {} {}", act.on, subject));
    ++summary().alarms;
    ++context_->counters->alarms;
    recorder_.Write("alarm", {{"on", act.on},
                              {"subject", subject},
                              {"by", act.program},
                              {"rule", rule->pattern},
                              {"action", rule->kills ? "kill" : "record"}});
  }
  return acts.size();
}

// The first cause stands.
void Run::End(Ending ending, int status, std::string cause) {
  if (std::exchange(ended_, true)) return;
  summary().ending = ending;
  summary().status = status;
  summary().cause = std::move(cause);
}

void Run::Conclude() {
  // A failure here must reach the caller, and must not keep the later steps from being tried.
  const auto attempt = [this](const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      ended_ = summary().ending == Ending::kFailed;
      End(Ending::kFailed, 125, error.what());
    }
  };
  cell_->gateway->AskToStop();
  attempt([this] { sandbox().cgroup().Kill(); });
  attempt([this] { cell_->registration.Withdraw(); });
  attempt([this] {
    const OnExit end([this] { BestEffort([this] { cell_->gateway->Kill(); }); });
    for (const auto deadline = Clock::now() + kGatewayStopLimit;
         Clock::now() < deadline && ReadGateway(deadline);) {
    }
  });
  BestEffort([this] {
    summary().drops = cell_->network.Ask<Drops>(DropsQuery{});
    ReadNetplane();
  });
  attempt([this] {
    summary().out_of_disk = summary().out_of_disk || cell_->scratch->IsFull();
    summary().out_of_memory = sandbox().cgroup().OutOfMemoryKills() > 0;
    if (!summary().out_of_memory || summary().ending != Ending::kFailed) return;
    ended_ = false;  // It was the Sentry that the kernel chose.
    Kill("the memory limit");
  });
  attempt([this] {
    if (!workspace_) return;
    visits_.clear();
    // A write may still be in the kernel. Waiting for that is slow, so not when none has been seen.
    if (!workspace_->IsCopyOnWrite() || !workspace_->IsUntouched()) sandbox().console().runtime.Kill();
    if (watch_ && furnish_.allows_setgid) watch_->ClearSetgidFiles();
    const Captured changed = workspace_->CaptureTo(recorder_.folder());
    summary().changed_files = changed.files;
    summary().changed_git = changed.git;
  });
  summary().duration_ms = (Clock::now() - began_) / std::chrono::milliseconds(1);
  if (summary().ending == Ending::kFailed) ++context_->counters->failed_runs;
  attempt([this] { recorder_.Seal(); });
}

}  // namespace cordon::launcher
