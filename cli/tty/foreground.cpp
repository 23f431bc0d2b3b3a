#include "cli/tty/foreground.h"

#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/tty/output.h"

namespace cordon::cli {

void SharedChannel::Send(const Message& message, const std::vector<int>& fds) {
  const std::scoped_lock lock(mutex_);
  channel_.TrySend(message, fds);
}

Envelope SharedChannel::Receive(std::string_view loss) {
  auto envelope = channel_.Receive();
  if (!envelope) Fail("{}", loss);
  if (const auto* failure = envelope->As<Failure>()) throw Error(failure->message);
  return std::move(*envelope);
}

void SharedChannel::Close() const { shutdown(fd(), SHUT_RDWR); }

bool HasTerminal() {
  return std::ranges::any_of(std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, isatty);
}

Foreground::Foreground(SharedChannel& channel, StartCommand start, Fd terminal, OutputPath& output)
    : channel_(&channel),
      signals_(CatchSignals(
          {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH})),
      streams_(output) {
  for (const char* name : {"TERM", "COLORTERM"}) {
    if (terminal && !OwnEnvironment().Get(name).empty())
      start.env.try_emplace(name, OwnEnvironment().Get(name));
  }
  if (terminal) terminal_.emplace(std::move(terminal), output);
  start.streams = streams_.layout();
  channel.Send(start, Borrow(streams_.TakeSandboxEnds()));
}

void Foreground::OnSignal() {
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
  channel_->Send(SignalCommand{signal, info.ssi_code == SI_KERNEL || signal == SIGCONT});
  if (signal == SIGTSTP && !terminal_) Suspend();
}

void Foreground::Suspend() {
  if (terminal_) terminal_->Yield();
  raise(SIGSTOP);
}

// With no terminal, no shell is there to continue us, and an agent could hang its caller at will.
void Foreground::OnSuspended() {
  if (terminal_) Suspend();
}

bool Foreground::Finish(bool was_killed) {
  channel_->Close();
  if (terminal_ && was_killed) terminal_->ResetModesAtEnd();
  terminal_.reset();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);  // A slow reader must not make us deaf to Ctrl-C.
  return streams_.Finish();
}

}  // namespace cordon::cli
