#include "cli/run.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/daemons.h"
#include "cli/github_app.h"
#include "cli/output.h"
#include "cli/publisher.h"
#include "cli/report.h"
#include "cli/run_plan.h"
#include "cli/streams.h"
#include "cli/summary.h"
#include "cli/terminal.h"

namespace cordon::cli {
namespace {

// The CLI's side of a live run. The run lasts no longer than this does.
class Attachment : Immovable {
 public:
  Attachment(const Instance& instance, const RunPlan& plan, const std::string& name, bool terminal) {
    std::vector<Fd> fds = plan.OpenHostPaths();
    auto [ours, gateways] = MakeSocketPair();
    fds.insert(fds.begin(), Open("/proc/self/ns/mnt", O_RDONLY));
    fds.insert(fds.begin(), std::move(gateways));
    launcher_.emplace(ConnectToLauncher(instance, StartDaemons::kIfRoot));
    launcher_->Send(RunRequest{name, plan.command(), plan.policy(), terminal}, Borrow(fds));
    fds.clear();
    gateway_.emplace(std::move(ours), "the gateway");
    gateway_->TrySend(plan.secrets());  // If there is no gateway, the launcher will say why.
    mint_.emplace(plan.policy(), plan.app_keys(), plan.secrets().route, *gateway_);
  }

  // The run ends first, so that the gateway gets to revoke its tokens.
  ~Attachment() { Close(); }

  Channel& launcher() { return *launcher_; }
  int gateway_fd() const { return gateway_->fd(); }
  TokenMint& mint() { return *mint_; }

  // The launcher's next message, unless it is bad news.
  Envelope Receive() {
    auto envelope = launcher_->Receive();
    if (!envelope) Fail("the launcher has stopped, and the run with it");
    if (const auto* failure = envelope->As<Failure>()) throw Error(failure->message);
    return std::move(*envelope);
  }

  void Close() { launcher_.reset(); }

 private:
  std::optional<Channel> launcher_;
  std::optional<Channel> gateway_;
  std::optional<TokenMint> mint_;
};

// Makes the command behave as the shell's own foreground job would.
class Foreground : Immovable {
 public:
  Foreground(Attachment& run, Envelope ready, const RunPlan& plan) : run_(&run) {
    if (!ready.fds.empty()) terminal_.emplace(std::move(ready.fds.front()));
    StartCommand start = plan.Start(std::get<SandboxReady>(ready.message), terminal_.has_value());
    start.streams = streams_.layout();
    run.launcher().TrySend(start, Borrow(streams_.TakeSandboxEnds()));
  }

  // Ends the run first if it has not ended, or the output that the members wait for would never end.
  ~Foreground() { run_->Close(); }

  RunEnded AwaitEnd() {
    for (int gateway = run_->gateway_fd();;) {
      const auto ready = AwaitReadable(std::array{*signals_, run_->launcher().fd(), gateway});
      if (ready == *signals_) OnSignal();
      if (ready == gateway && !run_->mint().Serve()) gateway = -1;
      if (ready != run_->launcher().fd()) continue;
      Envelope envelope = run_->Receive();
      if (auto* ended = envelope.As<RunEnded>()) {
        if (terminal_ && (ended->ending != Ending::kExited || ended->status == 128 + SIGKILL))
          terminal_->ResetModesAtEnd();
        return std::move(*ended);
      }
      // With no terminal, no shell is there to continue us, and an agent could hang its caller at will.
      if (envelope.As<CommandSuspended>() && terminal_) Suspend();
    }
  }

  // Returns whether all the output was delivered.
  bool Finish() {
    terminal_.reset();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);  // A slow reader must not make us deaf to Ctrl-C.
    return streams_.Finish();
  }

 private:
  void OnSignal() {
    signalfd_siginfo info{};
    Check(read(*signals_, &info, sizeof info), "read a signal");
    const int signal = static_cast<int>(info.ssi_signo);
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler == SIG_IGN) return;  // As under nohup.

    if (terminal_ && (signal == SIGWINCH || signal == SIGCONT)) {
      terminal_->Resume();
      terminal_->CopySize();
    }
    if (signal == SIGWINCH) return;
    if (signal == SIGHUP && terminal_) terminal_->HangUpIfGone();
    run_->launcher().TrySend(SignalCommand{signal, info.ssi_code == SI_KERNEL || signal == SIGCONT});
    if (signal == SIGTSTP && !terminal_) Suspend();
  }

  void Suspend() {
    if (terminal_) terminal_->Yield();
    raise(SIGSTOP);
  }

  Attachment* run_;
  // Before the threads, which inherit the mask.
  Fd signals_ =
      CatchSignals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH});
  PipedStreams streams_;
  std::optional<Terminal> terminal_;
};

}  // namespace

int RunCommand(const Instance& instance, const RunOptions& options) {
  ValidateRunName(options.name);
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
  const RunPlan plan(EffectivePolicy(options.policy), options.command);

  if (const fs::path workspace = plan.policy().workspace.path;
      !workspace.empty() && fs::is_regular_file(workspace / ".git")) {
    Say("the workspace is a linked worktree or a submodule, whose repository is outside it, so git will not "
        "work inside");
  }

  std::optional<ReportFile> report;
  if (!options.report.empty()) report.emplace(options.report);

  const bool terminal = std::ranges::any_of(std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, isatty);
  Publisher publisher(plan.policy().publish);
  Attachment run(instance, plan, options.name, terminal);
  Envelope first = run.Receive();
  RunEnded ended;
  if (first.As<SandboxReady>()) {
    run.mint().MintAll();  // Only now, when there is a gateway to revoke them if we are killed.
    Foreground command(run, std::move(first), plan);
    publisher.Start([fd = run.launcher().fd()](uint16_t port, int socket) {
      Channel(Duplicate(fd), "").TrySend(Splice{"", port}, {socket});
    });
    ended = command.AwaitEnd();
    if (!command.Finish()) ended.status = kCordonFailed;
  } else {
    ended = std::get<RunEnded>(first.message);
  }
  for (const auto& line : SummaryLines(ended, plan.policy())) Say(line);
  if (report) report->Write(ended);
  return ended.status;
}

RunEnded TrialRun(const Instance& instance) {
  const RunPlan plan({}, {"true"});
  Attachment run(instance, plan, "", false);
  Envelope envelope = run.Receive();
  if (const auto* ready = envelope.As<SandboxReady>()) {
    run.launcher().Send(plan.Start(*ready, false));
    envelope = run.Receive();
  }
  return std::get<RunEnded>(envelope.message);
}

}  // namespace cordon::cli
