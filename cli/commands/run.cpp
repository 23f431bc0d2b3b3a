#include "cli/commands/run.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands/attachment.h"
#include "cli/commands/report.h"
#include "cli/commands/summary.h"
#include "cli/tty/output.h"
#include "client/session/publisher.h"
#include "client/workspace/scan.h"
#include "client/workspace/secret_files.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/policy/rules.h"
#include "common/sys/process.h"

namespace cordon::cli {
namespace {

// If the search for secret files takes longer, the command starts beside it.
constexpr std::chrono::milliseconds kScanHeadStart{3};

// Forks. The parent prints the run's id once the child has started it, and exits.
class Detachment {
 public:
  explicit Detachment(bool json) {
    Pipe started = MakePipe();
    const pid_t child = Check(fork(), "go into the background");
    if (child == 0) {
      setsid();
      started_ = std::move(started.write);
      return;
    }
    started.write = {};
    const std::string id = ReadAll(*started.read, "the run's id");
    if (!id.empty()) Print(json ? JsonLine(json::object{{"id", id}}) : id + "\n");
    _exit(id.empty() ? kCordonFailed : 0);  // The child has said why.
  }

  static void LetGoOfStreams() {
    const Fd null = Open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(*null, stream);
    // A pipe that the caller's own caller is reading to its end.
    for (const auto& [name, type] : ListFolder(*Open("/proc/self/fd", O_PATH))) {
      if (const int fd = std::stoi(name); fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0) close(fd);
    }
  }

  void Announce(const std::string& id) { WriteAll(*std::exchange(started_, {}), id, "the run's id"); }

 private:
  Fd started_;
};

class Session : Immovable {
 public:
  Session(const Instance& instance, const RunOptions& options)
      : plan_(OwnEnvironment(), EffectivePolicy(OwnEnvironment(), options.policy), options.command,
              options.detach),
        publisher_(plan_.policy().publish) {
    if (options.detach) detachment_.emplace(options.json);
    if (!policy().workspace.path.empty())
      scan_.emplace(OwnEnvironment(), policy().workspace, plan_.linked(), options.policy.file);
    run_.emplace(
        instance, plan_,
        RunRequest{
            .name = options.name, .terminal = !options.detach && HasTerminal(), .detached = options.detach});
    AskForShortTurns();  // Only now, as daemons that we start would inherit it.
  }

  RunEnded Live() {
    Envelope first = run_->Receive();
    RunEnded ended = first.As<SandboxReady>() ? Attend(std::move(first)) : std::get<RunEnded>(first.message);
    if (scan_ && policy().workspace.in_place) scan_->SweepGitFiles();
    for (const auto& line : SummaryLines(ended, policy(), detachment_.has_value())) Tell(line);
    return ended;
  }

 private:
  const Policy& policy() const { return plan_.policy(); }

  void Tell(const std::string& line) {
    log_ ? log_->Write(STDERR_FILENO, fmt::format("cordon: {}\n", Printable(line))) : Say(line);
  }

  RunEnded Attend(Envelope ready) {
    const SandboxReady& sandbox = *ready.As<SandboxReady>();
    SharedChannel& launcher = run_->launcher();
    run_->mint().MintAll();  // Only now, when there is a gateway to revoke them if we are killed.

    bool is_covered = !scan_;
    StartCommand start = plan_.Start(sandbox);
    if (scan_ && (detachment_ || policy().workspace.in_place ||
                  AwaitReadable(scan_->fd(), Clock::now() + kScanHeadStart))) {
      const CoverList covers = scan_->Finish();
      launcher.Send(covers);
      start.home_files[kGitIgnores] = HiddenFilesForGit(covers);
      is_covered = true;
    }

    Fd handed = ready.fds.empty() ? Fd() : std::move(ready.fds.front());
    if (detachment_) {
      log_.emplace(std::exchange(handed, {}));
      Detachment::LetGoOfStreams();
    }
    std::string stopped_by;
    OutputPath output(policy(), log_ ? &*log_ : nullptr,
                      [&](const std::string& cause) { launcher.Send(StopRun{stopped_by = cause}); });
    Foreground command(launcher, std::move(start), std::move(handed), output);
    publisher_.Start([&launcher](uint16_t port, int socket) { launcher.Send(Splice{"", port}, {socket}); });
    if (detachment_) detachment_->Announce(sandbox.id);

    RunEnded ended = AwaitEnd(command, is_covered, sandbox.id);
    if (!command.Finish(ended.ending != Ending::kExited || ended.status == 128 + SIGKILL))
      ended.status = kCordonFailed;
    if (output.HasStopped() &&
        ended.ending == Ending::kExited) {  // It had exited before its output got here.
      ended.ending = Ending::kKilled;
      ended.status = 128 + SIGKILL;
      ended.cause = stopped_by;
    }
    return ended;
  }

  RunEnded AwaitEnd(Foreground& command, bool is_covered, const std::string& id) {
    for (int gateway = run_->gateway_fd(), scan = is_covered ? -1 : scan_->fd();;) {
      const auto ready = AwaitReadable(std::array{command.fd(), run_->launcher().fd(), scan, gateway});
      if (ready == command.fd()) command.OnSignal();
      if (ready == gateway && !run_->mint().Serve()) gateway = -1;
      if (ready == scan && std::exchange(scan, -1) >= 0) run_->launcher().Send(scan_->Finish());
      if (ready != run_->launcher().fd()) continue;
      Envelope envelope = run_->Receive();
      if (auto* ended = envelope.As<RunEnded>()) return std::move(*ended);
      if (envelope.As<CommandSuspended>()) command.OnSuspended();
      if (const auto* asked = envelope.As<Access>()) {
        const std::string host = AllowArgument({asked->host, asked->port});
        Tell(fmt::format(
            "the run asks for {}; to let it, from another terminal: cordon grant {} --allow {} --once",
            Trim(fmt::format("{} {}{}", asked->method, host, asked->path)), id, host));
      }
    }
  }

  RunPlan plan_;
  std::optional<Detachment> detachment_;
  std::optional<LogWriter> log_;
  std::optional<WorkspaceScan> scan_;
  std::optional<Attachment> run_;
  Publisher publisher_;
};

}  // namespace

int RunCommand(const Instance& instance, const RunOptions& options) {
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<ReportFile> report;
  if (!options.report.empty()) report.emplace(options.report);
  std::optional<Session> session;
  RunEnded ended{.status = kCordonFailed};
  try {
    ValidateRunName(options.name);
    ended = session.emplace(instance, options).Live();
  } catch (const std::exception& error) {
    Say(ended.cause = error.what());
  }
  if (report) report->Write(ended);
  return ended.status;
}

}  // namespace cordon::cli
