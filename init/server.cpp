#include "init/server.h"

#include <arpa/inet.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <set>

#include "common/policy/guest.h"
#include "common/stored/folder_archive.h"
#include "common/sys/files.h"
#include "common/sys/process.h"
#include "common/sys/unix_socket.h"
#include "init/confinement.h"
#include "init/process/command.h"
#include "init/reconnection.h"
#include "init/splice.h"
#include "init/sudo.h"
#include "init/trust_store.h"
#include "init/writable_root.h"

namespace cordon::init {
namespace {

constexpr std::chrono::seconds kProbeLimit{3};

// Returns errno, or 0 if the gateway accepts a connection.
int ProbeGateway(const Handshake& handshake) {
  const Fd probe(Check(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  const sockaddr_in address{AF_INET, htons(handshake.port), {htonl(handshake.gateway)}};
  int error = connect(*probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ? errno : 0;
  if (error == EINPROGRESS) {
    socklen_t size = sizeof error;
    error = ETIMEDOUT;
    if (AwaitWritable(*probe, Clock::now() + kProbeLimit))
      getsockopt(*probe, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  return error;
}

// The first program that gVisor starts takes it three times as long as the next.
void WarmCaches() {
  StartCommand start{.argv = {"true"},
                     .env = {{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}},
                     .streams = {0, 0, 0},
                     .folder = "/"};
  std::vector<Fd> null;
  null.push_back(Open("/dev/null", O_RDWR));
  waitpid(Command(start, std::move(null)).pid(), nullptr, 0);
}

// gVisor reports only what is done inside the sandbox. So this touches the file without changing it.
void WakeWatchers(const std::string& path) {
  const std::string whole = fmt::format("{}/{}", guest::kWork, path);
  const auto status = StatusAt(AT_FDCWD, whole);
  if (!status) return;
  const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, status->st_mtim}};
  utimensat(AT_FDCWD, whole.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);  // IN_MODIFY.
  if (S_ISREG(status->st_mode))
    Fd(open(whole.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));  // IN_CLOSE_WRITE.
}

// A channel, and the one command that it may start.
struct Job {
  Channel<FromInit, ToInit> channel;
  bool is_from_inside = false;
  std::optional<Command> command;
  bool awaits_pipes = false;  // Since the init was detached.
};

class Server {
 public:
  explicit Server(Fd supervisor) { jobs_.push_back({{std::move(supervisor), "the supervisor"}}); }

  void Run() {
    while (true) {
      Await();
      for (Splicer& splicer : splicers_) splicer.Step();
      splicers_.remove_if([](const Splicer& splicer) { return splicer.IsDone(); });
      if (IsReady(*children_)) Reap();
      if (!Advance(jobs_.front())) return;
      for (auto job = std::next(jobs_.begin()); job != jobs_.end();)
        job = Advance(*job) ? std::next(job) : jobs_.erase(job);
      if (Fd caller = IsReady(*sudo_) ? Accept(*sudo_) : Fd())
        jobs_.push_back({{std::move(caller), "sudo"}, true});
    }
  }

 private:
  void Await() {
    fds_ = {{*children_, POLLIN, 0}, {*sudo_, POLLIN, 0}};
    for (Job& job : jobs_) {
      fds_.push_back(
          {job.channel.fd(), static_cast<short>(POLLIN | (job.channel.unsent() > 0 ? POLLOUT : 0)), 0});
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

  void EndGroupOf(const Job& job) {
    if (!job.command || job.command->HasExited()) return;
    job.command->Signal({SIGKILL, true});
    doomed_groups_.insert(job.command->pid());
  }

  // Returns whether the job goes on.
  bool Advance(Job& job) {
    try {
      for (OutputRelay& relay : RelaysOf(job)) {
        if (IsReady(relay.Awaited().fd)) relay.Step();
      }
      if (IsReady(job.channel.fd()) && !ReadChannel(job)) {
        EndGroupOf(job);
        return false;
      }
      if (const auto status = job.command && !job.awaits_pipes ? job.command->FinalStatus() : std::nullopt) {
        if (job.channel.fd() < 0) return false;
        job.command.reset();
        if (root_ && !job.is_from_inside) &job == &jobs_.front() ? root_->SaveFinally() : root_->Save();
        job.channel.Post(CommandExited{*status});
      }
      return true;
    } catch (const std::exception& error) {
      job.channel.Post(Failure::Of(error));
      return false;
    }
  }

  // Returns whether the peer is still there.
  bool ReadChannel(Job& job) {
    job.channel.Flush();
    auto incoming = job.channel.TryReceive();
    if (!incoming) return !job.channel.closed();
    // Nothing is set up once the init is confined, and no command starts before.
    const bool is_setup = incoming->As<Handshake>() || incoming->As<SetUpMounts>();
    if (is_setup ? confined_ : !confined_) job.channel.FailAsUnexpected();
    if (job.is_from_inside && !incoming->As<StartCommand>()) job.channel.FailAsUnexpected();
    std::visit([&](const auto& message) { this->Handle(job, message, incoming->fds); }, incoming->message);
    return true;
  }

  void Handle(Job& job, const Handshake& handshake, std::vector<Fd>& /*fds*/) {
    confinement_ = handshake.confinement;
    confined_ = getpid() != 1;
    confined_ ? Confine(confinement_) : BecomeAgent(confinement_);
    if (!confined_) reconnection_ = ListenForChannel();
    if (const int error = confined_ ? 0 : ProbeGateway(handshake))
      Fail(Code::kGatewayUnreachable, "the sandbox cannot reach its gateway ({})", std::strerror(error));
    job.channel.Post(Ok{});
  }

  void Handle(Job& job, const SetUpMounts& mounts, std::vector<Fd>& /*fds*/) {
    if (confinement_ == GuestConfinement::kRoot) {
      root_.emplace(mounts.placements);
      sudo_ = OfferSudo();
    } else {
      BindFolders(mounts.placements, confinement_);
    }
    if (!trust_store_) trust_store_.emplace(root_.has_value());
    if (mounts.warms_caches) WarmCaches();
    if (mounts.is_last) DropPrivileges(confinement_);
    confined_ = mounts.is_last;
    job.channel.Post(Ok{});
  }

  void Handle(Job& job, const StartCommand& start, std::vector<Fd>& fds) {
    if (trust_store_) trust_store_->Add(start.trusted);
    if (std::exchange(job.awaits_pipes, false) && job.command) {
      if (start.argv.empty()) {
        job.command->Redirect([&](int stream) {
          const int pipe = start.streams.at(stream);
          return Duplicate(pipe == StartCommand::kTerminal ? stream : *fds.at(pipe));
        });
        return;
      }
      // It goes on unseen, beside the new one.
      job.command->Redirect([](int /*stream*/) { return Open("/dev/null", O_WRONLY); });
      jobs_.push_back({{Fd(), "no one"}, true, std::move(job.command)});
    }
    job.command.emplace(start, std::move(fds), !job.is_from_inside);
  }

  void Handle(Job& job, const DetachInit& /*request*/, std::vector<Fd>& fds) {
    if (&job != &jobs_.front()) job.channel.FailAsUnexpected();
    if (root_) BestEffort([this] { root_->Save(); });  // For a start from the files alone.
    const auto still = root_ ? root_->StopSaving() : std::unique_lock<std::mutex>();
    BestEffort([&] { ListMappedFiles(*fds.at(0)); });
    fds.clear();
    splicers_.clear();
    jobs_.remove_if([&](const Job& other) {
      if (&other == &job || other.is_from_inside) return false;
      EndGroupOf(other);
      return true;
    });
    if (job.command) job.command->Redirect([](int /*stream*/) { return Fd(); });
    job.awaits_pipes = true;
    // It is the close that the supervisor waits for.
    job.channel = {AwaitChannel(*reconnection_, [&] { job.channel = {Fd(), "no one"}; }), "the supervisor"};
    fds_.clear();
  }

  void Handle(Job& /*job*/, const AddSettings& settings, std::vector<Fd>& /*fds*/) {
    if (trust_store_) trust_store_->Add(settings.trusted);
    BestEffort([&] { WriteHomeFiles(settings.home_files); });  // A full disk must not end the run.
  }

  void Handle(Job& job, const UnpackFolder& request, std::vector<Fd>& fds) {
    // Only the writable root can hold the files of every user.
    const bool has_owners = root_ && request.folder.ends_with("/tmp");
    UnpackArchive(*fds.at(0), request.folder, has_owners ? Owners::kRestored : Owners::kOurs);
    job.channel.Post(Ok{});
  }

  static void Handle(Job& job, const SignalCommand& signal, std::vector<Fd>& /*fds*/) {
    job.command ? job.command->Signal(signal) : job.channel.Post(CommandExited{128 + signal.signal});
  }

  static void Handle(Job& /*job*/, const SignalForeground& request, std::vector<Fd>& /*fds*/) {
    if (const pid_t group = tcgetpgrp(STDIN_FILENO); group > 1) kill(-group, request.signal);
  }

  // These two come without their socket if we have run out of descriptors.
  void Handle(Job& /*job*/, const AddJob& /*request*/, std::vector<Fd>& fds) {
    if (fds.empty()) return;
    // The number may be that of a descriptor which was ready, and has since been closed.
    std::erase_if(fds_, [&](const pollfd& stale) { return stale.fd == *fds.front(); });
    jobs_.push_back({{std::move(fds.front()), "cordon exec"}});
  }

  void Handle(Job& /*job*/, const Splice& splice, std::vector<Fd>& fds) {
    if (fds.empty()) return;
    // If nothing listens, it is closed now. A client that waits to be greeted would never wake us.
    if (splicers_.emplace_back(std::move(fds.front()), splice.port).IsDone()) splicers_.pop_back();
  }

  static void Handle(Job& /*job*/, const FilesChanged& changed, std::vector<Fd>& /*fds*/) {
    std::ranges::for_each(changed.paths, WakeWatchers);
  }

  void Reap() {
    signalfd_siginfo signal{};
    Check(read(*children_, &signal, sizeof signal), "read a signal");
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      for (Job& job : jobs_) {
        if (!job.command || pid != job.command->pid()) continue;
        if (WIFSTOPPED(status)) {
          if (job.channel.fd() >= 0 && job.channel.unsent() == 0) job.channel.Post(CommandSuspended{});
        } else {
          job.command->NoteExit(ShellStatus(status));
        }
      }
    }
    // Under gVisor, a child that is being forked misses a signal to its group.
    std::erase_if(doomed_groups_, [](pid_t group) { return kill(-group, SIGKILL) < 0; });
  }

  Fd children_ = CatchSignals({SIGCHLD});
  std::vector<pollfd> fds_;
  std::list<Job> jobs_;  // The supervisor's is first.
  std::list<Splicer> splicers_;
  std::set<pid_t> doomed_groups_;  // Each is killed again until it is empty.
  std::optional<TrustStore> trust_store_;
  std::optional<WritableRoot> root_;
  Fd sudo_;
  Fd reconnection_;
  GuestConfinement confinement_ = GuestConfinement::kFull;
  bool confined_ = false;
};

}  // namespace

void Serve(Fd supervisor) {
  Check(fcntl(*supervisor, F_SETFD, FD_CLOEXEC), "keep the channel from the command");
  sigset_t all;  // The agent has our uid, and must not stop us with a stray signal.
  sigfillset(&all);
  Check(sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  umask(022);
  Server server(std::move(supervisor));
  server.Run();
  _exit(0);  // A thread may still use the server.
}

}  // namespace cordon::init
