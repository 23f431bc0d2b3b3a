#include "client/session/run.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include <boost/asio/this_coro.hpp>

#include "client/host/advice.h"
#include "client/host/launcher.h"
#include "client/policy/price_list.h"
#include "client/saved/system_copy.h"
#include "client/session/gateway_service.h"
#include "client/workspace/project.h"
#include "client/workspace/secret_files.h"
#include "client/workspace/system_base.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// For a cold boot among hundreds. A launcher that has stopped is noticed much sooner.
constexpr std::chrono::minutes kBootLimit{5};
constexpr uint64_t kLongestWarningMs = 300'000;
constexpr std::chrono::seconds kFinalMessageLimit{2};

// This process boots only so many at a time.
class BootSlot : Immovable {
 public:
  BootSlot() = default;
  ~BootSlot() { booting_ -= is_taken_ ? 1 : 0; }

  Task<> Take() {
    while (!TryTake()) co_await Sleep(std::chrono::milliseconds(20));
  }

 private:
  bool TryTake() {
    const unsigned others = booting_++;
    is_taken_ = others == 0 || others < StartsAtOnce();  // Counting the processors takes time.
    if (!is_taken_) --booting_;
    return is_taken_;
  }

  static inline std::atomic<unsigned> booting_ = 0;
  bool is_taken_ = false;
};

Task<> WriteToLog(LogWriter* log, int stream, std::string_view bytes) {
  log->Write(stream, bytes);
  co_return;
}

Task<> LogAndPass(LogWriter* log, const Sink* sink, std::string_view bytes) {
  log->Write(STDOUT_FILENO, bytes);
  if (*sink) co_await (*sink)(bytes);
}

}  // namespace

size_t StartsAtOnce() { return 2UL * std::thread::hardware_concurrency(); }

RunEnded FailedRun(const Failure& failure) {
  return {.status = kCordonFailed,
          .code = failure.code,
          .cause = Advised(failure).message,
          .facts = failure.facts};
}

Run::Run(Instance instance, RunPlan plan, RunOptions options)
    : instance_(std::move(instance)), plan_(std::move(plan)), options_(std::move(options)) {}

void Run::Notify(const std::string& line) {
  if (!log_ || !has_started_) {
    plan_.environment().Notify(line);
    return;
  }
  try {
    log_->Write(STDERR_FILENO, fmt::format("cordon: {}\n", Printable(line)));
  } catch (const Error&) {
    plan_.environment().Notify(line);
  }
}

// The first failure stands, and what the run has reported of itself is kept.
void Run::SetFailure(const Failure& failure) {
  if (!ended_) ended_ = RunEnded{.id = sandbox_.id};
  if (ended_->ending == Ending::kFailed && ended_->code) {
    if (ended_->cause != failure.message) closing_notices_.push_back(Advised(failure).message);
    return;
  }
  ended_->ending = Ending::kFailed;
  ended_->status = kCordonFailed;
  ended_->code = failure.code;
  ended_->cause = failure.message;
  ended_->facts = failure.facts;
}

void Run::PostRequest() {
  auto [to_supervisor, supervisors_end] = MakeSocketPair();
  auto [to_gateway, gateways_end] = MakeSocketPair();
  std::vector<Fd> fds;
  fds.push_back(std::move(supervisors_end));
  fds.push_back(std::move(gateways_end));
  fds.push_back(Open("/proc/self/ns/mnt", O_RDONLY));
  std::ranges::move(shares_->TakeDescriptors(), std::back_inserter(fds));
  if (Fd image = plan_.OpenImageRoot()) fds.push_back(std::move(image));
  const bool has_earlier_changes = !restored_.empty();
  std::ranges::move(std::exchange(restored_, {}), std::back_inserter(fds));
  if (memory_) std::ranges::move(options_.from->OpenMemory(), std::back_inserter(fds));
  const bool has_parent = options_.from && options_.from->note().recipe;
  launcher_->Post(RunRequest{.name = options_.name,
                             .command = plan_.command(),
                             .policy = policy(),
                             .terminal = options_.terminal,
                             .detached = options_.detached,
                             .cold = options_.cold || plan_.ImageMayChange(),
                             .shares = shares_->list(),
                             .has_system_base = shares_->HasSystemBase(),
                             .has_earlier_changes = has_earlier_changes,
                             .memory = memory_ ? std::optional(memory_->image) : std::nullopt,
                             .parent = has_parent ? options_.from->note().run : "",
                             .snapshot_bytes = SnapshotBytes(instance_)},
                  Borrow(fds));
  supervisor_.emplace(std::move(to_supervisor), "the run's supervisor");
  gateway_ = std::make_shared<SecretsChannel>(std::move(to_gateway), "the gateway");

  // The built-in prices are read while the launcher works, and come after the user's own.
  GatewaySecrets secrets = plan_.secrets();
  if (!policy().llm.empty()) AddBuiltInPrices(policy(), secrets.prices);
  if (memory_) secrets.memory = memory_->gateway;
  const std::vector<Fd> tallies = OpenTallies(secrets);
  gateway_->Post(secrets, Borrow(tallies));
  SetOutputPolicy(policy().output, policy().limits.output, options_.detached);
}

void Run::Handle(SupervisorChannel::Incoming message) {
  if (const auto* failure = message.As<Failure>()) failure->Throw();
  if (auto* ended = message.As<RunEnded>()) ended_ = std::move(*ended);
  if (message.As<Ok>()) is_unpacking_ = false;
  if (auto* answer = message.As<InitDetached>())
    init_disconnected_.emplace(std::move(*answer), std::move(message.fds));
  // Past the time limit, that could stop us in the middle of the pause.
  if (message.As<CommandSuspended>() && Clock::now() < time_limit_) ReportSuspended();
  if (const auto* asked = message.As<Access>(); asked && options_.on_request) options_.on_request(*asked);
  if (const auto* moved = message.As<TimeLimitMoved>(); moved && end_deadline_) {
    const Clock::time_point limit(std::chrono::milliseconds(moved->deadline_ms));
    SetTimeLimit(limit, (limit - Clock::now()) / std::chrono::milliseconds(1));
  }
  auto* ready = message.As<SandboxReady>();
  if (!ready) return;
  if (end_deadline_) supervisor_->FailAsUnexpected();
  sandbox_ = std::move(*ready);
  shares_->ReleaseLayers();
  end_deadline_.emplace(instance_, sandbox_.id);
  SetTimeLimit(After(std::chrono::milliseconds(policy().limits.timeout_ms)), policy().limits.timeout_ms);
  FdQueue fds(std::move(message.fds));
  if (options_.detached) log_.emplace(fds.Take());
  time_limit_ = Clock::time_point(std::chrono::milliseconds(sandbox_.deadline_ms));
  if (options_.terminal) SetTerminal(fds.Take());
  if (options_.terminal && continues_command() && memory_->terminal) memory_->terminal->ApplyTo(terminal());
  if (saved_ && options_.recipe && !ResumesPaused()) saved_->AssignTo(id(), *options_.recipe);
}

void Run::SetTimeLimit(Clock::time_point limit, uint64_t span_ms) {
  time_limit_ = limit;
  end_deadline_->SetKillTime(limit + policy().PauseGrace());
  // In whole seconds, and only where a person may be watching.
  warning_ms_ = std::min(span_ms / 10, kLongestWarningMs) / 1000 * 1000;
  const bool warns =
      warning_ms_ > 0 && (options_.terminal || options_.detached) && !policy().pauses_on_timeout;
  warning_ = warns ? limit - std::chrono::milliseconds(warning_ms_) : kNever;
}

// Prefer the supervisor's message. Read the launcher first, so that an earlier one is not missed.
void Run::ReadMessages() {
  if (auto word = launcher_->TryReceive()) {
    if (auto* saved = word->As<SandboxSaved>()) {
      sandbox_saved_.emplace(std::move(*saved), std::move(word->fds));
    } else if (const auto* stopped = word->As<ProgramsStopped>()) {
      stopped_ = *stopped;
    } else if (word->As<Ok>()) {
      is_saving_ = false;
    } else if (word->As<Failure>()) {
      launcher_failure_ = std::move(*word->As<Failure>());
    } else {
      launcher_->FailAsUnexpected();
    }
  }
  if (auto message = supervisor_->TryReceive()) {
    Handle(std::move(*message));
    return;
  }
  if (launcher_failure_) launcher_failure_->Throw();
  if (launcher_->closed()) {
    final_message_deadline_ = std::min(final_message_deadline_, After(kFinalMessageLimit));
    if (supervisor_->closed() || Clock::now() >= final_message_deadline_) {
      throw Error(Code::kPeerGone, "the launcher has stopped, and the run with it",
                  {{"part", launcher_->peer()}});
    }
  }
  if (supervisor_->closed() && end_deadline_) end_deadline_->ExpectEndNow();
}

Task<> Run::Step(Clock::time_point deadline) {
  std::array<pollfd, 4> fds{};
  fds[0] = EventsOf(*launcher_);
  fds[1] = EventsOf(*supervisor_);
  HostWatch* watch = has_started_ ? shares_->watch() : nullptr;
  fds[2] = {watch ? watch->fd() : -1, POLLIN, 0};
  if (watch) deadline = std::min(deadline, watch->next());
  fds[3] = {gateway_->unsent() > 0 ? gateway_->fd() : -1, POLLOUT, 0};
  co_await WhenReady(fds, launcher_failure_ ? Clock::now() : std::min(deadline, final_message_deadline_));
  if (watch) {
    watch->Read();
    if (FilesChanged changed{watch->TakeChanged()}; !changed.paths.empty() && supervisor_->unsent() == 0)
      supervisor_->Post(changed);
  }
  launcher_->Flush();
  supervisor_->Flush();
  gateway_->Flush();
  ReadMessages();
  if (news_) news_->Notify();
}

Task<> Run::RequestSandbox() {
  BootSlot turn;
  co_await turn.Take();
  launcher_.emplace(co_await ConnectToLauncher(instance_, StartDaemons::kIfRoot));
  PostRequest();
  for (LauncherDeadline deadline(
           *launcher_, options_.resumes || options_.from ? Clock::duration(kCaptureLimit) : kBootLimit);
       ;) {
    co_await Step(deadline.next());
    if (end_deadline_ || ended_) co_return;
    if (deadline.HasPassed()) launcher_->FailAsLate();
  }
}

Task<> Run::UnpackSnapshot() {
  for (const auto& [name, inside] : guest::kOwnFolders) {
    const fs::path file = options_.from->folder() / name;
    if (ended_ || memory_ || !fs::exists(file) || fs::is_empty(file)) continue;
    if (inside == std::string_view(guest::kWork) && !policy().workspace.path.empty()) {
      Notify("the workspace takes the place of the snapshot's /work");
      continue;
    }
    UnpackFolder request;
    request.folder = inside;
    supervisor_->Post(request, {*Open(file, O_RDONLY)});
    for (is_unpacking_ = true; is_unpacking_ && !ended_;) {
      co_await Step(end_deadline_->next());
      if (!ended_) co_await end_deadline_->Check();
    }
  }
  options_.from.reset();  // It may now be removed.
}

Task<> Run::HandleMessages() {
  while (!ended_) {
    // StopForOutput may bring the deadline forward at any time.
    const bool may_stop = policy().limits.output || policy().output.live == "stop";
    const auto next = std::min({end_deadline_->next(), warning_, may_stop ? After(kReplyLimit) : kNever});
    co_await Step(next);
    if (!ended_ && Clock::now() >= warning_) {
      warning_ = kNever;
      Notify(fmt::format("the time limit comes in {}; for more: cordon grant {} --timeout 1h",
                         FormatDuration(warning_ms_), id()));
    }
    if (!ended_) co_await end_deadline_->Check();
  }
}

fs::path Run::ProjectFolder() const {
  if (!options_.project.empty()) return options_.project;
  return policy().workspace.path.empty() ? plan_.environment().folder.native() : policy().workspace.path;
}

// Any other run leaves nothing to go on from, unless it is paused.
bool Run::IsResumable() const {
  const bool is_fork = options_.from && fs::exists(options_.from->folder() / SavedRun::kTallies);
  return policy().KeepsHome() || options_.resumes ||
         (options_.recipe &&
          (!policy().workspace.path.empty() || (options_.detached && options_.terminal) || is_fork));
}

void Run::PrepareFolders() {
  const Environment& environment = plan_.environment();
  ShareOptions folders{options_.policy_files, ProjectFolder()};
  auto& resumes = options_.resumes;
  if (IsResumable())
    saved_.emplace(resumes ? std::move(resumes->saved) : SavedRun::Draft(instance_, folders.project));
  if (options_.from) PrepareToRestore();
  if (resumes && !options_.from) fs::remove(saved_->Tallies());  // It has its whole budget again.
  if (resumes && !memory_) {
    folders.carried = &carried_.emplace(instance_, environment, resumes->run, resumes->update);
  } else if (options_.from) {
    folders.carried = &carried_.emplace(instance_, environment, options_.from->OpenChanges());
  }
  if (policy().KeepsHome()) {
    folders.home = saved_->Home();
    folders.system = SavedRun::SystemIn(saved_->folder());
    if (policy().root && !options_.from) NoteIfCutShort(environment, folders.system);
    if (policy().root && options_.from && !resumes) CopySystem(options_.from->folder(), saved_->folder());
    if (const auto base = policy().root ? SystemBase::Of(saved_->folder()) : std::nullopt)
      folders.system_base = base->Files(instance_);
    if (!memory_ && !fs::exists(folders.home)) plan_.belongings().FillHome(folders.home);
  }
  shares_.emplace(instance_, plan_, std::move(folders));
  if (carried_) restored_ = carried_->WriteFor(shares_->list());
}

Task<> Run::PrepareShares() {
  const std::function<void()> prepare = [this] { PrepareFolders(); };
  if (policy().workspace.path.empty() && plan_.users_mounts() == 0 && policy().caches.empty() &&
      !IsResumable() && !options_.from) {
    prepare();  // There is nothing to search.
  } else {
    co_await RunOffLoop(prepare);
  }
}

Task<bool> Run::Boot() {
  try {
    ValidateRunName(options_.name);
    if (policy().pauses_on_timeout) RequireSavable();
    publisher_.emplace(plan_.environment(), policy());
    co_await PrepareShares();
    has_snapshot_ = options_.from.has_value();
    co_await RequestSandbox();
    if (options_.from) co_await UnpackSnapshot();
    // Only now, when there is a gateway to revoke the tokens if this process is killed.
    const Executor executor = co_await asio::this_coro::executor;
    if (!ended_ && !plan_.app_keys().empty()) co_await mint_.emplace(executor, plan_, *gateway_).MintAll();
  } catch (const std::exception& error) {
    SetFailure(Failure::Of(error));
  }
  co_return !ended_;
}

StartCommand Run::CommandToStart() const {
  const auto home = policy().KeepsHome() ? std::optional<Folder>(saved_->Home()) : std::nullopt;
  StartCommand start = plan_.CommandFor(sandbox_, home ? &*home : nullptr);
  // `git add .` would fail on a file that it cannot read.
  for (const Share& share : shares_->list()) {
    if (!share.covers.empty() && (!share.tree.layers.empty() || share.tree.path == policy().workspace.path))
      start.home_files[kGitIgnores] += HiddenFilesForGit(share.covers);
  }
  return start;
}

bool Run::Start(CommandIo io) {
  try {
    StartCommand start = CommandToStart();
    if (continues_command()) start.argv.clear();
    pollfd input{*io.input, POLLIN, 0};
    has_outside_input_ =
        io.input && !continues_command() && (poll(&input, 1, 0) != 1 || input.revents != POLLHUP);
    if (policy().pauses_on_timeout) RequireSavable();
    if (log_ && options_.terminal) {
      io.terminal_output = [this, sink = std::move(io.terminal_output)](std::string_view bytes) {
        return LogAndPass(&*log_, &sink, bytes);
      };
    } else if (log_) {
      io.output = std::bind_front(WriteToLog, &*log_, STDOUT_FILENO);
      io.errors = std::bind_front(WriteToLog, &*log_, STDERR_FILENO);
      io.merges_errors = false;
    }
    const std::vector<Fd> pipes = Connect(std::move(io), plan_.environment(), start);
    if (ResumesPaused()) saved_->AssignTo(id(), options_.recipe.value());  // As late as can be.
    supervisor_->Post(start, Borrow(pipes));
    has_started_ = true;
  } catch (const std::exception& error) {
    SetFailure(Failure::Of(error));
  }
  return has_started_;
}

void Run::SendSignal(int signal, bool whole_group) {
  if (has_started_ && !ended_) supervisor_->Post(SignalCommand{signal, whole_group});
}

void Run::StopForOutput(const StopRun& reason) {
  if (ended_) return;
  supervisor_->Post(reason);
  end_deadline_->ExpectEndNow();
}

Task<bool> Run::AwaitEnd() {
  try {
    const auto on_widened = [this](const GatewayReady& ready) {
      if (!on_widened_) gateway_->FailAsUnexpected();
      std::exchange(on_widened_, {})(ready);
    };
    const auto on_recalled = [this](const GatewayMemory& memory) {
      if (recalls_.empty()) gateway_->FailAsUnexpected();
      *recalls_.front() = memory;
      recalls_.pop();
      news_->Notify();
    };
    news_.emplace(co_await asio::this_coro::executor);
    if (ResumesPaused()) co_await ForgetPaused();
    std::optional<Task<>> all(Race(
        HandleMessages(), ServeGateway(plan_, gateway_, mint_ ? &*mint_ : nullptr, on_widened, on_recalled)));
    if (policy().pauses_on_timeout) all.emplace(Race(std::move(*all), PauseAtTimeLimit()));
    if (forget_failure_) all.emplace(Race(std::move(*all), RetryForgetPaused()));
    if (mint_) all.emplace(Race(std::move(*all), mint_->Serve()));
    all.emplace(Race(std::move(*all), publisher_->Serve(*supervisor_)));
    co_await std::move(*all);
  } catch (const std::exception& error) {
    SetFailure(Failure::Of(error));
  }
  news_->Notify();
  if (forget_failure_) closing_notices_.push_back(*forget_failure_);
  co_await CleanUp();
  co_return ended_->ending == Ending::kExited;
}

Task<> Run::AddFirewallFix() {
  try {
    const auto network = co_await QueryNetwork(instance_, StartDaemons::kNever);
    ended_->facts["firewall_fix"] = network.firewall_fix;
  } catch (const Error&) {
    co_return;  // The advice is then more general.
  }
}

// All that follows the run's end, however it came.
Task<> Run::CleanUp() {
  publisher_.reset();
  const bool has_run = has_started_ || has_snapshot_;
  const bool sweeps = has_run && policy().workspace.in_place;
  if (launcher_ && ended_->ending == Ending::kFailed) {
    shutdown(launcher_->fd(), SHUT_WR);  // The sandbox may still be alive, and this ends it.
    if (sweeps) co_await WhenReadableOrClosed(*launcher_, After(kReplyLimit));
  }
  try {
    if (shares_ && shares_->NeedsCleanUp())
      co_await RunOffLoop([this, has_run] { shares_->CleanUp(has_run, closing_notices_); });
  } catch (const Error& error) {
    SetFailure(Failure::Of(error));
  }
  try {
    // Only a run that got as far as its command has the earlier one's changes.
    if (options_.resumes && has_started_ && ended_->ending != Ending::kFailed)
      co_await RunOffLoop([this] { carried_->Supersede(options_.resumes->run); });
  } catch (const Error&) {
    carried_.reset();  // The earlier run is then only kept for longer.
  }
  if (mint_) {
    std::vector<std::string> notices = co_await mint_->RevokeRest();
    std::ranges::move(notices, std::back_inserter(closing_notices_));
  }
  if (ended_->code == Code::kGatewayUnreachable) co_await AddFirewallFix();
}

Task<RunEnded> Run::Wait() {
  if (!has_started_ && !ended_) SetFailure({Code::kInternal, "the run's command was never started"});
  auto rest = has_started_ ? RelayOutput(AwaitEnd()) : CleanUp();
  co_await std::move(rest);

  if (stopped_by() && ended_->ending == Ending::kExited) {  // It had exited before its output got here.
    ended_->ending = Ending::kKilled;
    ended_->status = 128 + SIGKILL;
    ended_->code = stopped_by()->code;
    ended_->cause = stopped_by()->cause;
  }
  if (output_failure()) SetFailure(*output_failure());
  if (ended_->ending == Ending::kFailed)
    ended_->cause = Advised({ended_->code.value_or(Code::kInternal), ended_->cause, ended_->facts}).message;
  for (const std::string& line : closing_notices_) Notify(line);
  co_return *ended_;
}

}  // namespace cordon::client
