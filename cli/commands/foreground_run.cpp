#include "cli/commands/foreground_run.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands/allow.h"
#include "cli/reports/report.h"
#include "cli/reports/summary.h"
#include "cli/tty/foreground.h"
#include "cli/tty/output.h"
#include "cli/tty/terminal_offer.h"
#include "client/policy/standing.h"
#include "client/runs/stored_runs.h"
#include "client/session/holder.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/policy/rules.h"
#include "common/sys/process.h"
#include "common/sys/working_set.h"

namespace cordon::cli {
namespace {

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

  int Execute(const std::function<void(const client::Environment&, RunArguments&)>& read) {
    try {
      read(notices_.Environment(), given_);
      Plan();
    } catch (const std::exception& error) {
      ended_ = client::FailedRun(Failure::Of(error));
    }
    RunToEnd(HoldAndReport());
    if (given_.remove && !ended_.id.empty() && !HasChanges() && ended_.ending != Ending::kPaused) {
      run_.reset();
      std::ranges::for_each(client::ResultOf(client::RemoveRuns(OwnInstance(), {ended_.id})), SayFailure);
    }
    return ended_.status;
  }

 private:
  bool HasChanges() const {
    return ended_.changed_files > 0 || ended_.changed_git || ended_.facts.contains("uncaptured");
  }

  void Plan() {
    ValidateRunName(given_.name);
    const client::Environment environment = notices_.Environment();
    const auto layers = client::WithStandingPolicies(environment, given_.layers);
    project_ = client::ProjectOf(environment, given_.layers);
    client::RunPlan plan(environment, client::StackedPolicy(environment, layers), given_.command,
                         given_.detach, given_.inherited);
    const bool continues = given_.restoring == client::Restoring::kMemoryAndCommand;
    client::RunOptions options{
        .name = given_.name,
        .project = project_,
        .resumes = std::move(given_.resumes),
        .from = std::move(given_.from),
        .restoring = given_.restoring,
        .common_budget = given_.common_budget,
        .terminal = given_.detach || continues ? given_.terminal : HasTerminal(),
        .detached = given_.detach,
        .on_request = [this](const Access& asked) { run_->Notify(GrantHint(asked, run_->id())); }};
    for (const client::PolicyLayer& layer : layers) {
      for (const auto& [path, text] : layer.documents)
        options.policy_files.push_back(fs::path(layer.folder) / path);
    }
    options.recipe = {given_.layers, given_.command.size() == 1 ? given_.command.front() : "", plan.tokens(),
                      plan.pinned_image()};
    if (const std::string brought = plan.belongings().Summary();
        !brought.empty() && !options.resumes && !continues) {
      environment.Notify(
          fmt::format("brought {}; `cordon policy explain` lists them, and --no-bring leaves them", brought));
    }

    if (given_.detach) detachment_.emplace(given_.json);  // Before there is a loop or a thread.
    run_.emplace(OwnInstance(), std::move(plan), std::move(options));
  }

  bool Start() {
    RequestShortTimeSlice();  // Only now, as daemons that we start would inherit it.
    if (given_.detach && given_.terminal)
      offer_.emplace(run_->terminal(), client::SavedRun::TerminalSocket(run_->saved()->folder()));
    TerminalOptions terminal{.is_used = !given_.detach, .is_running = run_->continues_command()};
    if (run_->plan().agent()) {
      terminal.menu_key = ']';
      terminal.on_menu = [id = run_->id(), project = project_](int keys, int screen) {
        OfferRefusedHosts(id, project, keys, screen);
      };
    }
    foreground_.emplace(*run_, notices_, std::move(terminal));
    client::CommandIo io = foreground_->Io(!given_.detach);
    if (offer_) io.terminal_output = std::bind_front(&TerminalOffer::Pass, &*offer_);
    if (!run_->Start(std::move(io))) return false;
    owners_listener_ = client::ListenForOwner(*run_);
    if (run_->continues_command()) foreground_->Redraw();
    if (detachment_) detachment_->Announce(run_->id());
    return true;
  }

  static Task<> TrimOnceSettled() {
    co_await Sleep(std::chrono::milliseconds(250));  // A short run would only have to map its code again.
    TrimWorkingSet();
  }

  Task<> WaitForEnd() { ended_ = co_await foreground_->Attach(run_->Wait()); }

  Task<> Hold() {
    try {
      const bool is_ready = co_await run_->Boot();
      if (is_ready && Start()) {
        auto wait = offer_ ? Race(WaitForEnd(), offer_->Serve()) : WaitForEnd();
        co_await Race(std::move(wait), client::Both(client::ServeOwner(*run_, std::move(owners_listener_)),
                                                    TrimOnceSettled()));
      } else {
        ended_ = co_await run_->Wait();
      }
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
    offer_.reset();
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
      if (given_.remove && HasChanges())
        run_->Notify("--rm leaves a run that has changes; `cordon rm` removes it");
    }
    if (given_.json && !(run_ && run_->has_started()))
      PrintJsonError({ended_.code.value_or(Code::kInternal), ended_.cause, ended_.facts});
  }

  RunArguments given_;
  std::optional<ReportFile> report_;
  Notices notices_;
  std::optional<Detachment> detachment_;
  std::optional<client::Run> run_;
  fs::path project_;
  Fd owners_listener_;
  std::optional<TerminalOffer> offer_;
  std::optional<Foreground> foreground_;
  RunEnded ended_;
};

}  // namespace

void RunArguments::RestoreMemory() {
  const client::SavedMemory& memory = from->note().memory.value();
  inherited.tokens = memory.tokens;
  restoring = command.empty() ? client::Restoring::kMemoryAndCommand : client::Restoring::kMemory;
  if (!command.empty()) return;
  command = memory.command;
  terminal = memory.terminal.has_value();
  if (terminal && !detach && !HasTerminal())
    Fail("the saved command has a terminal; start this from one, or give -d");
}

int HoldRun(RunArguments given, const std::function<void(const client::Environment&, RunArguments&)>& read) {
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
  return ForegroundRun(std::move(given)).Execute(read);
}

}  // namespace cordon::cli
