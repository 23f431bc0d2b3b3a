// PID 1 of a sandbox. It starts the command, passes signals to it, reaps orphans and reports the exit.
#include <arpa/inet.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "common/channel.h"
#include "common/files.h"
#include "common/guest.h"
#include "common/process.h"
#include "common/seccomp.h"
#include "launcher/init/command.h"
#include "launcher/init/splice.h"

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

class Init {
 public:
  explicit Init(Channel& launcher) : launcher_(&launcher) {}

  // Returns when the launcher has gone.
  void Serve() {
    while (true) {
      std::vector<pollfd> fds = {{launcher_->fd(), POLLIN, 0}, {*children_, POLLIN, 0}};
      const std::span<OutputRelay> relays = command_ ? command_->relays() : std::span<OutputRelay>();
      for (const OutputRelay& relay : relays) fds.push_back(relay.Awaited());
      for (const Splicer& splicer : splicers_) std::ranges::copy(splicer.Awaited(), std::back_inserter(fds));
      TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), -1));
      for (Splicer& splicer : splicers_) splicer.Step();
      splicers_.remove_if([](const Splicer& splicer) { return splicer.IsDone(); });

      for (size_t i = 0; i < relays.size(); ++i) {
        if (fds[2 + i].revents != 0) relays[i].Step();
      }
      if (fds[1].revents != 0) Reap();
      if (fds[0].revents != 0 && !Obey()) return;
      if (const auto status = command_ ? command_->FinalStatus() : std::nullopt) {
        launcher_->Send(CommandExited{*status});
        command_.reset();
      }
    }
  }

 private:
  bool Obey() {
    auto envelope = launcher_->Receive();
    if (!envelope) return false;
    if (const auto* gateway = envelope->As<ProbeGateway>()) {
      launcher_->Send(Probe(*gateway));
    } else if (const auto* splice = envelope->As<Splice>()) {
      splicers_.emplace_back(std::move(envelope->fds.at(0)), splice->port);
    } else if (const auto* start = envelope->As<StartCommand>()) {
      command_.emplace(*start, std::move(envelope->fds));
    } else if (const auto* signal = envelope->As<SignalCommand>(); signal && command_) {
      command_->Signal(*signal);
    } else if (signal) {
      launcher_->Send(CommandExited{128 + signal->signal});
    }
    return true;
  }

  void Reap() {
    signalfd_siginfo signal{};
    Check(read(*children_, &signal, sizeof signal), "read a signal");
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (!command_ || pid != command_->pid()) continue;
      if (WIFSTOPPED(status)) {
        launcher_->Send(CommandSuspended{});
      } else {
        command_->NoteExit(ShellStatus(status));
      }
    }
  }

  Channel* launcher_;
  Fd children_ = CatchSignals({SIGCHLD});
  std::optional<Command> command_;
  std::list<Splicer> splicers_;
};

}  // namespace
}  // namespace cordon::init

int main() {
  cordon::Channel launcher(cordon::Fd(cordon::guest::kChannelFd), "the launcher");
  try {
    cordon::init::Harden();
    cordon::init::Init(launcher).Serve();
  } catch (const std::exception& error) {
    launcher.TrySend(cordon::Failure{error.what()});
  }
  return 1;
}
