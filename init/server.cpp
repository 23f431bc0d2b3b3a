#include "init/server.h"

#include <arpa/inet.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "common/sys/files.h"
#include "common/sys/process.h"
#include "init/command.h"
#include "init/confinement.h"
#include "init/splice.h"

namespace cordon::init {
namespace {

constexpr std::chrono::seconds kProbeLimit{3};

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

// The first program that gVisor starts takes it three times as long as the next.
void Rehearse() {
  StartCommand start{.argv = {"true"},
                     .env = {{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}},
                     .streams = {0, 0, 0},
                     .folder = "/"};
  std::vector<Fd> null;
  null.push_back(Open("/dev/null", O_RDWR));
  waitpid(Command(start, std::move(null)).pid(), nullptr, 0);
}

// A channel, and the one command that it may start.
struct Job {
  Channel channel;
  std::optional<Command> command;
};

class Server {
 public:
  explicit Server(Channel launcher) { jobs_.push_back({std::move(launcher)}); }

  void Run() {
    while (true) {
      Await();
      for (Splicer& splicer : splicers_) splicer.Step();
      splicers_.remove_if([](const Splicer& splicer) { return splicer.IsDone(); });
      if (IsReady(*children_)) Reap();
      if (!Attend(jobs_.front())) return;
      for (auto job = std::next(jobs_.begin()); job != jobs_.end();)
        job = Attend(*job) ? std::next(job) : jobs_.erase(job);
    }
  }

 private:
  void Await() {
    fds_ = {{*children_, POLLIN, 0}};
    for (Job& job : jobs_) {
      fds_.push_back({job.channel.fd(), POLLIN, 0});
      for (const OutputRelay& relay : RelaysOf(job)) fds_.push_back(relay.Awaited());
    }
    for (const Splicer& splicer : splicers_) std::ranges::copy(splicer.Awaited(), std::back_inserter(fds_));
    TEMP_FAILURE_RETRY(poll(fds_.data(), fds_.size(), -1));
  }

  bool IsReady(int fd) const {
    return std::ranges::any_of(
        fds_, [&](const pollfd& awaited) { return awaited.fd == fd && awaited.revents != 0; });
  }

  static std::span<OutputRelay> RelaysOf(Job& job) {
    return job.command ? job.command->relays() : std::span<OutputRelay>();
  }

  // Returns whether the job goes on.
  bool Attend(Job& job) {
    try {
      for (OutputRelay& relay : RelaysOf(job)) {
        if (IsReady(relay.Awaited().fd)) relay.Step();
      }
      if (IsReady(job.channel.fd()) && !Obey(job)) {
        if (job.command) job.command->Signal({SIGKILL, true});
        return false;
      }
      if (const auto status = job.command ? job.command->FinalStatus() : std::nullopt) {
        job.command.reset();
        job.channel.Send(CommandExited{*status});
      }
      return true;
    } catch (const std::exception& error) {
      job.channel.TrySend(Failure{error.what()});
      return false;
    }
  }

  bool Obey(Job& job) {
    auto envelope = job.channel.Receive();
    if (!envelope) return false;
    if (const auto* gateway = envelope->As<ProbeGateway>()) {
      Ready(gateway->shares_kernel);
      job.channel.Send(Probe(*gateway));
    } else if (const auto* furnish = envelope->As<Furnish>(); furnish && !hardened_) {
      getpid() == 1 ? Place(*furnish) : Confine(*furnish);
      if (furnish->rehearses) Rehearse();
      hardened_ = furnish->is_last;
      job.channel.Send(Ok{});
    } else if (!hardened_) {
      Fail("the init is not furnished yet");
    } else if (const auto* start = envelope->As<StartCommand>()) {
      job.command.emplace(*start, std::move(envelope->fds));
    } else if (const auto* signal = envelope->As<SignalCommand>()) {
      job.command ? job.command->Signal(*signal) : job.channel.Send(CommandExited{128 + signal->signal});
    } else if (!envelope->fds.empty()) {  // It has none if we have run out of descriptors.
      if (envelope->As<ExecRequest>()) jobs_.push_back({{std::move(envelope->fds.front()), "cordon exec"}});
      if (const auto* splice = envelope->As<Splice>())
        splicers_.emplace_back(std::move(envelope->fds.front()), splice->port);
      std::erase_if(fds_, [&](const pollfd& stale) { return stale.fd == jobs_.back().channel.fd(); });
    }
    return true;
  }

  void Reap() {
    signalfd_siginfo signal{};
    Check(read(*children_, &signal, sizeof signal), "read a signal");
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      for (Job& job : jobs_) {
        if (!job.command || pid != job.command->pid()) continue;
        if (WIFSTOPPED(status)) {
          job.channel.TrySend(CommandSuspended{});
        } else {
          job.command->NoteExit(ShellStatus(status));
        }
      }
    }
  }

  Fd children_ = CatchSignals({SIGCHLD});
  std::vector<pollfd> fds_;
  std::list<Job> jobs_;  // The launcher's is first.
  std::list<Splicer> splicers_;
  bool hardened_ = false;
};

}  // namespace

void Serve(Channel launcher) {
  Check(fcntl(launcher.fd(), F_SETFD, FD_CLOEXEC), "keep the channel from the command");
  sigset_t all;  // The agent has our uid, and must not stop us with a stray signal.
  sigfillset(&all);
  Check(sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  umask(022);
  Server(std::move(launcher)).Run();
}

}  // namespace cordon::init
