#include "client/session/run.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/commands/policy_options.h"
#include "cli/commands/report.h"
#include "cli/commands/summary.h"
#include "cli/tty/foreground.h"
#include "cli/tty/output.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/policy/rules.h"
#include "common/sys/process.h"

namespace cordon::cli {
namespace {

struct RunArguments {
  client::PolicyOptions policy;
  std::string name;
  std::string report;
  std::vector<std::string> command;
  bool detach = false;
  bool json = false;
};

RunArguments ParseRunArguments(Arguments& arguments) {
  RunArguments given;
  arguments.Option("--name", given.name, "NAME", "A name to know the run by");
  arguments.Flag("-d,--detach", given.detach,
                 "Print the run's id, and leave it running; it then needs no command");
  arguments.Flag("--json", given.json, "Print that id as JSON; it needs --detach");
  arguments.Option("--report", given.report, "FILE", "Write how the run ended, and what it spent, as JSON");
  AddPolicyOptions(arguments, given.policy);
  given.command = arguments.ParseWithCommand();
  if (given.json && !given.detach) Fail("--json requires --detach; for how a run ended, use --report FILE");
  return given;
}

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
    _exit(id.empty() ? client::kCordonFailed : 0);  // The child has said why.
  }

  void Announce(const std::string& id) {
    const Fd null = Open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(*null, stream);
    // An inherited descriptor may be a pipe that the caller's own caller is reading to its end.
    for (const auto& [name, type, inode] : ListFolder(*Open("/proc/self/fd", O_PATH))) {
      if (const int fd = std::stoi(name); fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0) close(fd);
    }
    WriteAll(*std::exchange(started_, {}), id, "the run's id");
  }

 private:
  Fd started_;
};

std::string GrantHint(const Access& asked, const std::string& id) {
  const std::string host = AllowArgument({asked.host, asked.port});
  return fmt::format(
      "the run asks for {}; to let it, from another terminal: cordon grant {} --allow {} --once",
      Trim(fmt::format("{} {}{}", asked.method, host, asked.path)), id, host);
}

// One `cordon run`: a run as this process's foreground job.
class ForegroundRun : Immovable {
 public:
  explicit ForegroundRun(RunArguments given) : given_(std::move(given)) {
    if (!given_.report.empty()) report_.emplace(given_.report);
  }

  int Execute() {
    try {
      Plan();
    } catch (const std::exception& error) {
      ended_ = client::FailedRun(Failure::Of(error));
    }
    RunToEnd(HoldAndReport());
    return ended_.status;
  }

 private:
  void Plan() {
    ValidateRunName(given_.name);
    const client::Environment environment = notices_.Environment();
    client::RunPlan plan(environment, client::EffectivePolicy(environment, given_.policy), given_.command,
                         given_.detach);
    if (given_.detach) detachment_.emplace(given_.json);  // Before there is a loop or a thread.
    run_.emplace(
        OwnInstance(), std::move(plan),
        client::RunOptions{
            .name = given_.name,
            .policy_file = given_.policy.file,
            .terminal = HasTerminal(),
            .detached = given_.detach,
            .on_request = [this](const Access& asked) { run_->Notify(GrantHint(asked, run_->id())); },
        });
  }

  bool Start() {
    RequestShortTimeSlice();  // Only now, as daemons that we start would inherit it.
    foreground_.emplace(*run_, notices_);
    if (!run_->Start(foreground_->Io(!given_.detach))) return false;
    if (detachment_) detachment_->Announce(run_->id());
    return true;
  }

  Task<> Hold() {
    try {
      const bool is_ready = co_await run_->Boot();
      auto wait = is_ready && Start() ? foreground_->Attach(run_->Wait()) : run_->Wait();
      ended_ = co_await std::move(wait);
    } catch (const std::exception& error) {
      ended_ = client::FailedRun(Failure::Of(error));
      ended_.id = run_->id();
    }
  }

  // The report comes first, as the terminal and stderr may be stuck.
  Task<> HoldAndReport() {
    if (run_) co_await Hold();
    std::optional<Failure> unreported;
    try {
      if (report_) report_->Write(ended_);
    } catch (const Error& error) {
      unreported = Failure::Of(error);
    }
    if (foreground_ && (ended_.ending != Ending::kExited || ended_.status == 128 + SIGKILL))
      foreground_->ResetTerminalModes();
    foreground_.reset();
    Summarise();
    co_await notices_.Flush(ended_.ending == Ending::kExited);
    if (unreported) unreported->Throw();
  }

  void Summarise() {
    if (!run_ || ended_.id.empty()) {
      notices_.Add(ended_.cause);
    } else {
      RunEnded shown = ended_;
      std::erase_if(shown.refusals, [&](const Refusal& refusal) {
        return run_->plan().agent() && run_->plan().agent()->IsBackground(refusal);
      });
      for (const auto& line : SummaryLines(shown, run_->policy(), given_.detach)) run_->Notify(line);
    }
    if (given_.json && !(run_ && run_->has_started()))
      PrintJsonError({ended_.code.value_or(Code::kInternal), ended_.cause, ended_.facts});
  }

  RunArguments given_;
  std::optional<ReportFile> report_;
  Notices notices_;
  std::optional<Detachment> detachment_;
  std::optional<client::Run> run_;
  std::optional<Foreground> foreground_;
  RunEnded ended_;
};

}  // namespace

int RunCommand(Arguments& arguments) {
  RunArguments given = ParseRunArguments(arguments);
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
  return ForegroundRun(std::move(given)).Execute();
}

}  // namespace cordon::cli
