// PID 1 of a sandbox. It starts the command, passes signals to it, reaps orphans and reports the exit.
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "common/channel.h"
#include "common/files.h"
#include "common/guest.h"
#include "common/process.h"
#include "common/seccomp.h"
#include "launcher/init/command.h"

namespace cordon::init {
namespace {

constexpr std::chrono::seconds kProbeLimit{3};

void Harden() {
  // The agent has our uid. It must not reach our channel, or stop us with a stray signal.
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  Check(fcntl(guest::kChannelFd, F_SETFD, FD_CLOEXEC), "keep the channel from the command");
  sigset_t all;
  sigfillset(&all);
  Check(sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  umask(022);

  SeccompFilter(SCMP_ACT_ALLOW)
      // In a user namespace of its own, the agent would have every capability, and more of the Sentry to
      // attack.
      .Refuse("clone unshare", EPERM, {ArgumentBits(0, CLONE_NEWUSER, CLONE_NEWUSER)})
      .Refuse("clone3", ENOSYS)
      // gVisor answers EBADF for a link, and `ls -l` would complain about every one.
      .Refuse("lgetxattr", EOPNOTSUPP)
      .Load();
}

Message Probe(const ProbeGateway& gateway) {
  const Fd probe(Check(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  const sockaddr_in address{AF_INET, htons(gateway.port), {htonl(gateway.address)}};
  int error = connect(*probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ? errno : 0;
  if (error == EINPROGRESS) {
    socklen_t size = sizeof error;
    error = ETIMEDOUT;
    if (AwaitWritable(*probe, Clock::now() + kProbeLimit))
      getsockopt(*probe, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0) return Failure{std::strerror(error)};
  return Ok{};
}

void Reap(int children, pid_t command, Channel& launcher) {
  signalfd_siginfo signal{};
  Check(read(children, &signal, sizeof signal), "read a signal");
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    if (pid != command) continue;
    launcher.Send(WIFSTOPPED(status) ? Message(CommandSuspended{}) : CommandExited{ShellStatus(status)});
  }
}

void Serve(Channel& launcher) {
  Harden();
  const Fd children = CatchSignals({SIGCHLD});
  pid_t command = 0;
  while (true) {
    if (AwaitReadable(std::array{launcher.fd(), *children}) == *children) {
      Reap(*children, command, launcher);
      continue;
    }
    auto envelope = launcher.Receive();
    if (!envelope) return;
    if (const auto* gateway = envelope->As<ProbeGateway>()) {
      launcher.Send(Probe(*gateway));
    } else if (const auto* start = envelope->As<StartCommand>()) {
      command = Start(*start, envelope->fds);
    } else if (const auto* signal = envelope->As<SignalCommand>()) {
      if (command == 0) {
        launcher.Send(CommandExited{128 + signal->signal});
      } else {
        kill(signal->whole_group ? -command : command, signal->signal);
      }
    }
  }
}

}  // namespace
}  // namespace cordon::init

int main() {
  cordon::Channel launcher(cordon::Fd(cordon::guest::kChannelFd), "the launcher");
  try {
    cordon::init::Serve(launcher);
  } catch (const std::exception& error) {
    launcher.TrySend(cordon::Failure{error.what()});
  }
  return 1;
}
