#include "client/runs/exec.h"

#include <csignal>

#include "client/host/launcher.h"
#include "client/runs/live_runs.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

// A terminal needs a new process of the runtime's.
constexpr std::chrono::seconds kExecReadyLimit{20};

[[noreturn]] void FailAsRunEnded() { Fail(Code::kPeerGone, "the run has ended"); }

}  // namespace

Exec::Exec(Instance instance, Environment environment, ExecOptions options)
    : instance_(std::move(instance)), environment_(std::move(environment)), options_(std::move(options)) {}

Task<> Exec::Open() {
  if (options_.command.empty())
    Fail("give the command after --, such as: cordon exec {} -- ls", options_.run);
  RunControl control = co_await ConnectToRun(instance_, options_.run);
  const Framing framing = control.run.framing;
  std::pair<Fd, Fd> sockets = MakeSocketPair();
  const std::string& program = options_.recorded_as.empty() ? options_.command.front() : options_.recorded_as;
  control.Require().Post(ExecRequest{program, options_.terminal}, {*std::exchange(sockets.second, {})});
  supervisor_.emplace(std::move(sockets.first), control.Require().peer(), Connection::kMaxMessage, framing);

  auto answer = co_await Receive(*supervisor_, After(kExecReadyLimit));
  if (!answer) FailAsRunEnded();
  std::vector<Fd> fds;
  auto ready = supervisor_->Unwrap<ExecReady>(std::move(answer), &fds);
  if (fds.empty()) supervisor_->FailAsUnexpected();
  init_.emplace(std::move(fds[0]), "the sandbox", kMaxFromSandbox, framing);
  if (fds.size() > 1) SetTerminal(std::move(fds[1]));
  SetOutputPolicy(ready.output, std::nullopt, false);
  run_env_ = std::move(ready.env);
  end_deadline_.emplace(instance_, control.run.id);
  if (control.run.deadline_ms) end_deadline_->SetKillTime(control.run.KillTime());
}

void Exec::Start(CommandIo io) {
  StartCommand start{.argv = options_.command, .env = options_.env, .user = options_.user};
  if (!start.user.empty()) {
    for (const char* name : {"HOME", "USER"}) run_env_.erase(name);  // The init knows that user's.
  }
  start.env.merge(run_env_);
  start.folder = fs::path(guest::kWork) / options_.folder;
  const std::vector<Fd> pipes = Connect(std::move(io), environment_, start);
  init_->Post(start, Borrow(pipes));
}

void Exec::SendSignal(int signal, bool whole_group) {
  if (init_) init_->Post(SignalCommand{signal, whole_group});
}

void Exec::StopForOutput(const StopRun& /*reason*/) { SendSignal(SIGKILL, true); }

Task<> Exec::Follow() {
  while (true) {
    co_await WhenReadableOrClosed(*init_, end_deadline_->next());
    auto news = init_->TryReceive();
    if (init_->closed()) FailAsRunEnded();
    if (news && news->As<CommandSuspended>()) {
      ReportSuspended();
    } else if (news) {
      // A sandbox may not choose the code, and with it the advice.
      if (const auto* failure = news->As<Failure>()) Fail(Code::kSandboxFailed, "{}", failure->message);
      status_ = init_->Unwrap<CommandExited>(std::move(news)).status & 0xff;
      co_return;
    }
    co_await end_deadline_->Check();
  }
}

Task<bool> Exec::AwaitExit() {
  try {
    co_await Follow();
  } catch (const Error& error) {
    failure_ = Failure::Of(error);
  }
  init_.reset();  // The init then ends what is left of the command's group.
  co_return !failure_;
}

Task<int> Exec::Wait() {
  co_await RelayOutput(AwaitExit());
  if (failure_) failure_->Throw();
  if (output_failure()) output_failure()->Throw();
  if (!stopped_by()) co_return status_;
  environment_.Notify("the command was ended by " + stopped_by()->cause);
  co_return 128 + SIGKILL;
}

}  // namespace cordon::client
