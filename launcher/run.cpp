#include "launcher/run.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/daemon.h"
#include "common/text.h"
#include "launcher/gateway_process.h"
#include "launcher/host_folder.h"
#include "launcher/registry.h"
#include "launcher/sandbox.h"
#include "launcher/scratch.h"
#include "launcher/tally.h"
#include "launcher/workspace_watch.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kBootLimit{60};
constexpr std::chrono::seconds kGatewayStopLimit{10};
constexpr std::chrono::milliseconds kDiskCheckInterval{500};

// The descriptors of a RunRequest.
struct Offered {
  Fd secrets;
  Fd mount_namespace;
  std::vector<Fd> mounts;
  Fd workspace;

  Offered(const Policy& policy, std::vector<Fd> fds) {
    const bool has_workspace = !policy.workspace.path.empty();
    if (fds.size() != 2 + policy.mounts.size() + (has_workspace ? 1 : 0))
      Fail("the request's descriptors are amiss");
    secrets = std::move(fds[0]);
    mount_namespace = std::move(fds[1]);
    for (size_t i = 0; i < policy.mounts.size(); ++i) mounts.push_back(std::move(fds[2 + i]));
    if (has_workspace) workspace = std::move(fds.back());
  }
};

// The run's part of the network, for as long as the connection to the netplane is open.
struct Network {
  Channel netplane;
  std::vector<Fd> fds;
  LeaseGranted lease;

  Network(const Instance& instance, const std::string& run)
      : netplane(ConnectToNetplane(instance)), lease(netplane.Ask<LeaseGranted>(LeaseRequest{run}, &fds)) {}
};

RunInfo Describe(const Caller& caller, const RunRequest& request) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  RunInfo info{.name = request.name, .owner = caller.uid, .started_ms = now / std::chrono::milliseconds(1)};
  for (size_t room = 4 * kKiB; const std::string& word : request.command) {  // Enough to know it by.
    if (room == 0) break;
    room -= std::min(room, info.command.emplace_back(word.substr(0, room)).size() + 1);
  }
  return info;
}

class Run : Immovable {
 public:
  Run(const Context& context, const Caller& caller, Channel& cli, const RunRequest& request, Offered offered)
      : instance_(&context.instance),
        cli_(&cli),
        request_(&request),
        ids_(getpid()),
        registration_(context, Describe(caller, request)),
        network_(context.instance, id()),
        gateway_(context, id(), ids_.gateway),
        scratch_(context, limits().disk, ids_),
        sandbox_(context, Parts(caller, offered)) {
    if (!request.policy.direct.empty())
      network_.netplane.Ask<Ok>(OpenDirect{request.policy.direct, request.policy.deny});
    registration_.SetAddress(FormatIpv4(network_.lease.subnet.Sandbox()));
    gateway_.channel().Send(
        GatewaySetup{request.policy, network_.lease},
        {*network_.fds.at(1), *network_.fds.at(2), *network_.fds.at(3), *offered.secrets});
  }

  // Returns when the sandbox and the gateway are dead.
  RunEnded Live() {
    try {
      Boot();
      Supervise();
    } catch (const std::exception& error) {
      End(Ending::kFailed, 125, error.what());
    }
    sandbox_.Kill();
    StopGateway();
    Summarize();
    return summary_;
  }

  // Those who asked for the kill, and wait to hear that it is done.
  std::vector<Channel> TakeKillers() { return std::move(killers_); }

 private:
  const std::string& id() const { return registration_.info().id; }
  const Limits& limits() const { return request_->policy.limits; }

  SandboxParts Parts(const Caller& caller, const Offered& offered) {
    const Policy& policy = request_->policy;
    const auto mount = [&](const Fd& opened, std::string_view what, Writes writes) {
      return *mounts_.emplace_back(
          MountForRun(*opened, *offered.mount_namespace, what, writes, caller, ids_));
    };
    SandboxParts parts{id(), limits(), ids_, *network_.fds.at(0), scratch_.mount(),
                       -1,   {},       {},   request_->terminal,  network_.lease.subnet.Gateway()};
    for (size_t i = 0; i < policy.mounts.size(); ++i) {
      parts.shown.emplace_back(policy.mounts[i].target,
                               mount(offered.mounts[i], policy.mounts[i].source, Writes::kRefused));
    }
    if (offered.workspace) {
      workspace_ = parts.workspace = mount(offered.workspace, policy.workspace.path, Writes::kAllowed);
      if ((StatusOf(workspace_).st_mode & S_ISGID) != 0) setgid_ = parts.setgid = SetgidChmod::kAllowed;
    }
    return parts;
  }

  void Boot() {
    const auto deadline = Clock::now() + kBootLimit;
    const LeaseGranted& lease = network_.lease;
    const auto gateway = gateway_.channel().Expect<GatewayReady>(nullptr, deadline);

    sandbox_.init().TrySend(ProbeGateway{lease.subnet.Gateway(), lease.http_port});
    auto probe = sandbox_.init().Receive(deadline);
    if (!probe) Fail("the sandbox did not start: {}", sandbox_.LastWords());
    if (const auto* failure = probe->As<Failure>()) {
      Fail(
          "the sandbox cannot reach its gateway ({}), so the host's firewall must be in the way; let it "
          "through: {}",
          failure->message, network_.netplane.Ask<NetworkStatus>(NetworkQuery{}).firewall_mend);
    }

    if (workspace_ >= 0) watch_.emplace(workspace_, limits().disk, sandbox_.cgroup());
    std::vector<Fd> terminal;
    if (request_->terminal) terminal.push_back(sandbox_.TakeTerminal());
    cli_->Send(SandboxReady{id(), lease.GatewayUrl(), gateway.authority}, Borrow(terminal));
  }

  void Supervise() {
    const auto deadline = Clock::now() + std::chrono::milliseconds(limits().timeout_ms);
    // The chatty ones come last, so that they cannot hide the rest.
    const std::array fds = {*stop_,     registration_.listener(), network_.netplane.fd(),
                            cli_->fd(), sandbox_.init().fd(),     gateway_.channel().fd()};
    for (auto next_check = Clock::now(); !ended_;) {
      const auto ready = AwaitReadable(fds, std::min(deadline, next_check));
      if (ready == *stop_) End(Ending::kKilled, 128 + SIGKILL, "a signal to its launcher");
      if (ready == registration_.listener()) OnControl();
      if (ready == network_.netplane.fd() && !network_.netplane.Receive()) Fail("the netplane has stopped");
      if (ready == cli_->fd()) OnCli();
      if (ready == sandbox_.init().fd()) OnInit();
      if (ready == gateway_.channel().fd() && !ReadGateway()) Fail("the gateway has stopped");
      if (Clock::now() >= deadline) End(Ending::kTimedOut, 124);
      if (Clock::now() >= next_check) {
        CheckDisk();
        next_check = Clock::now() + kDiskCheckInterval / (watch_ ? 5 : 1);
      }
    }
  }

  void OnCli() {
    auto envelope = cli_->Receive();
    if (!envelope) Fail("the CLI has gone");
    const bool starts = envelope->As<StartCommand>() != nullptr;
    if (starts ? std::exchange(started_, true) : !envelope->As<SignalCommand>() && !envelope->As<Splice>())
      Fail("the CLI spoke out of turn");
    sandbox_.init().TrySend(envelope->message,
                            Borrow(envelope->fds));  // If it has gone, OnInit will say why.
  }

  void OnInit() {
    auto envelope = sandbox_.init().Receive();
    if (!envelope) Fail("the sandbox died: {}", sandbox_.LastWords());
    if (const auto* exited = envelope->As<CommandExited>()) {
      End(Ending::kExited, exited->status & 0xff);
    } else if (const auto* failure = envelope->As<Failure>()) {
      Fail("cannot start the command: {}", failure->message);
    } else if (envelope->As<CommandSuspended>()) {
      cli_->Send(CommandSuspended{});
    } else {
      Fail("the sandbox sent an unexpected message");
    }
  }

  bool ReadGateway(Clock::time_point deadline = kNever) {
    const auto event = gateway_.channel().Receive(deadline);
    if (event && !std::holds_alternative<Access>(event->message)) Tally(event->message, summary_);
    return event.has_value();
  }

  // The other launcher has already checked who is asking.
  void OnControl() {
    Channel asker(Accept(registration_.listener()), "another launcher");
    BestEffort([&] {
      const auto request = asker.Expect<KillRequest>(nullptr, Clock::now() + std::chrono::seconds(5));
      if (request.signal == SIGKILL) {
        End(Ending::kKilled, 128 + SIGKILL, request.run.empty() ? "cordon down" : "cordon kill");
        killers_.push_back(std::move(asker));
      } else {
        sandbox_.init().Send(SignalCommand{request.signal});
        asker.Send(Ok{});
      }
    });
  }

  void CheckDisk() {
    const bool workspace_full = watch_ && watch_->IsOverLimit();
    summary_.out_of_disk = summary_.out_of_disk || workspace_full || scratch_.IsFull();
    if (workspace_full) End(Ending::kKilled, 128 + SIGKILL, "the disk limit");
  }

  // The first cause stands.
  void End(Ending ending, int status, std::string cause = {}) {
    if (std::exchange(ended_, true)) return;
    summary_.ending = ending;
    summary_.status = status;
    summary_.cause = std::move(cause);
  }

  void StopGateway() {
    gateway_.AskToStop();
    BestEffort([&] {
      const auto deadline = Clock::now() + kGatewayStopLimit;
      while (Clock::now() < deadline && ReadGateway(deadline)) {
      }
    });
    gateway_.Kill();
  }

  void Summarize() {
    summary_.id = id();
    summary_.duration_ms = (Clock::now() - began_) / std::chrono::milliseconds(1);
    CheckDisk();
    if (watch_ && setgid_ == SetgidChmod::kAllowed) watch_->ClearSetgidFiles();
    summary_.out_of_memory = sandbox_.cgroup().OutOfMemoryKills() > 0;
    if (summary_.out_of_memory && summary_.ending == Ending::kFailed) {
      ended_ = false;  // It was the Sentry that the kernel chose.
      End(Ending::kKilled, 128 + SIGKILL, "the memory limit");
    }
    BestEffort([&] { summary_.drops = ConnectToNetplane(*instance_).Ask<Drops>(DropsQuery{}); });
  }

  const Instance* instance_;
  Channel* cli_;
  const RunRequest* request_;
  Fd stop_ = CatchSignals({SIGTERM, SIGINT});
  Clock::time_point began_ = Clock::now();
  RunIds ids_;
  std::vector<Fd> mounts_;
  int workspace_ = -1;
  SetgidChmod setgid_ = SetgidChmod::kRefused;

  // Made in this order and undone in the reverse, so a sandbox is never without its fence or its limits.
  Registration registration_;
  Network network_;
  GatewayProcess gateway_;
  Scratch scratch_;
  Sandbox sandbox_;
  std::optional<WorkspaceWatch> watch_;

  bool started_ = false;
  bool ended_ = false;
  RunEnded summary_;
  std::vector<Channel> killers_;
};

}  // namespace

Channel ConnectToNetplane(const Instance& instance) {
  Fd socket = Connect(instance.Socket(kNetplane));
  if (!socket) Fail("the netplane is not running; start it: sudo cordon up");
  return {std::move(socket), "the netplane"};
}

void Launch(const Context& context, const Caller& caller, Channel& cli, const RunRequest& request,
            std::vector<Fd> fds) {
  Validate(request.policy);
  ValidateRunName(request.name);
  std::optional<Run> run(std::in_place, context, caller, cli, request,
                         Offered(request.policy, std::move(fds)));
  const RunEnded summary = run->Live();
  std::vector<Channel> killers = run->TakeKillers();
  run.reset();
  cli.TrySend(summary);
  for (Channel& killer : killers) killer.TrySend(Ok{});
}

}  // namespace cordon::launcher
