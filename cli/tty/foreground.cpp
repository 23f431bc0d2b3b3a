#include "cli/tty/foreground.h"

#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "cli/tty/escape_filter.h"
#include "common/sys/files.h"

namespace cordon::cli {
namespace {

bool IsSameFile(int left, int right) {
  return StatusOf(left).st_dev == StatusOf(right).st_dev && StatusOf(left).st_ino == StatusOf(right).st_ino;
}

bool IsDevNull(int fd) { return S_ISCHR(StatusOf(fd).st_mode) && StatusOf(fd).st_rdev == makedev(1, 3); }

}  // namespace

bool HasTerminal() {
  return std::ranges::any_of(std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, isatty);
}

Foreground::Foreground(client::Command& command, Notices& notices, TerminalOptions terminal)
    : command_(&command),
      notices_(&notices),
      signals_(CatchSignals(
          {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH})) {
  if (command.terminal() >= 0 && terminal.is_used)
    terminal_.emplace(Duplicate(command.terminal()), std::move(terminal));
}

client::CommandIo Foreground::Io(bool with_streams) {
  client::CommandIo io{.on_ended = [this] { OnEnded(); }};
  if (!with_streams) return io;
  if (isatty(STDIN_FILENO) == 0) {
    Pipe pipe = client::MakeCommandPipe();
    io.input = Duplicate(*pipe.read);
    if (!IsDevNull(STDIN_FILENO)) input_.emplace(std::move(pipe));
  }
  if (!terminal_ || isatty(STDOUT_FILENO) == 0) io.output = SafeSinkTo(STDOUT_FILENO);
  if (!terminal_ || isatty(STDERR_FILENO) == 0) io.errors = SafeSinkTo(STDERR_FILENO);
  io.merges_errors = io.errors && IsSameFile(STDOUT_FILENO, STDERR_FILENO);
  if (terminal_) {
    io.terminal_output = [this, sink = SafeSinkTo(terminal_->outer())](std::string_view bytes) {
      return PassUnlessInMenu(&sink, bytes);
    };
    // With no terminal, no shell is there to continue us, and an agent could hang its caller at will.
    io.on_suspended = [this] { Suspend(); };
  }
  return io;
}

Task<> Foreground::PassUnlessInMenu(const client::Sink* sink, std::string_view bytes) {
  while (terminal_->IsInMenu()) co_await Sleep(std::chrono::milliseconds(20));
  co_await (*sink)(bytes);
}

Task<> Foreground::ForwardSignals() {
  std::array<pollfd, 2> fds{};
  fds[0] = {*signals_, POLLIN, 0};
  fds[1] = {*ended_.read, POLLIN, 0};
  while (ended_.write) {
    co_await client::WhenReady(fds);
    if (ended_.write && fds[0].revents != 0) OnSignal();
  }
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
  if (signal == SIGHUP && terminal_ && terminal_->HangUpIfGone()) command_->HangUp();
  command_->SendSignal(signal, info.ssi_code == SI_KERNEL || signal == SIGCONT);
  if (signal == SIGTSTP && !terminal_) Suspend();
}

void Foreground::Suspend() {
  if (terminal_) terminal_->Yield();
  raise(SIGSTOP);
}

void Foreground::OnEnded() {
  ended_.write = {};
  notices_->Hold();
  input_.reset();
  if (terminal_) terminal_->EndInput();
  // Signals that came too late for the command are dropped. Later ones are ours, since a slow reader must not
  // make us deaf to Ctrl-C.
  for (signalfd_siginfo late{};
       AwaitReadable(*signals_, Clock::now()) && read(*signals_, &late, sizeof late) > 0;) {
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void Foreground::Redraw() {
  if (terminal_) terminal_->Redraw();
}

void Foreground::ResetTerminalModes() {
  if (terminal_) terminal_->ResetModes();
}

}  // namespace cordon::cli
