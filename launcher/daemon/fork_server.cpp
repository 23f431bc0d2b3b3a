#include "launcher/daemon/fork_server.h"

#include <grp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <list>

#include "common/sys/poller.h"
#include "common/sys/privileges.h"
#include "common/sys/process.h"
#include "launcher/daemon/housekeeper.h"
#include "launcher/daemon/metrics.h"
#include "launcher/daemon/requests.h"
#include "launcher/host/cgroup.h"
#include "launcher/monitor/pool.h"

namespace cordon::launcher {
namespace {

// Booting the next warm sandbox takes a processor, so the run that took the last one gets a head start.
constexpr std::chrono::milliseconds kRefillDelay{50};
constexpr std::chrono::seconds kRetryDelay{10};
// Beside its runs, so that no user can fill the host with processes that only wait.
constexpr size_t kRequestsOfOneUser = 512;
constexpr size_t kScrapesAtOnce = 4;

void DropUnusedCapabilities() {
  // clang-format off
  KeepOnlyCapabilities({
      CAP_SYS_ADMIN, CAP_SYS_CHROOT,         // Mounts, namespaces, loop devices and fanotify.
      CAP_CHOWN, CAP_DAC_OVERRIDE,           // A run's files.
      CAP_FOWNER, CAP_FSETID, CAP_SETFCAP,   // Overlayfs copies files up with our rights.
      CAP_DAC_READ_SEARCH,                   // Without it, overlayfs gives hard links different inode numbers.
      CAP_SETUID, CAP_SETGID, CAP_SETPCAP,   // Starting each part under its own uid.
      CAP_KILL, CAP_SYS_PTRACE,              // Signalling those parts, and reading their /proc entries.
      CAP_NET_ADMIN,                         // The buffer of gVisor's trace socket.
  });
  // clang-format on
}

// Its size is sealed, so that no supervisor can make the others' mappings fault.
Counters* MakeCounters() {
  const Fd file(Check(memfd_create("counters", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make the counters"));
  Check(ftruncate(*file, sizeof(Counters)), "make the counters");
  Check(fcntl(*file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "seal the counters");
  return &Counters::Map(Check(dup3(*file, Context::kCountersFd, O_CLOEXEC), "keep the counters"));
}

Context Survey(const Daemon& daemon) {
  host::CheckKernel();
  Context context{daemon.instance,
                  daemon.config,
                  host::FindRunsc(daemon.config),
                  host::FindCgroups(),
                  host::FindTool("mkfs.ext4", "e2fsprogs"),
                  SiblingProgram(""),
                  HostKey::Load(daemon.instance.State() / "host.key"),
                  MakeCounters()};
  Cgroup::PrepareHost(context.cgroups);
  MakeFolder(StagePath(daemon.instance), 0700);
  MakeFolder(daemon.instance.Registry(), 0711);  // A run's owner must get through to its kill socket.
  // OpenSSL loads what this needs on first use, which every monitor would otherwise pay for.
  context.key.Sign("");
  return context;
}

std::optional<gid_t> MembersGroup() {
  const group* members = getgrnam(kGroup);
  return members ? std::optional(members->gr_gid) : std::nullopt;
}

class ForkServer : Immovable {
 public:
  explicit ForkServer(const Daemon& daemon) : stop_(*daemon.stop), context_(Survey(daemon)) {
    Sweep(context_);
    ForgetStandbys(daemon.instance);
    if (daemon.config.metrics) scrapes_ = ListenForScrapes(*daemon.config.metrics);
    listener_ = Listen(daemon.instance.Socket(kLauncher), MembersGroup());
    DropUnusedCapabilities();
  }

  // Runs go on without us, and the next fork server finds them in the registry.
  ~ForkServer() {
    standbys_.clear();
    for (Child& child : children_) child.process.Detach();
  }

  void Serve() {
    for (bool stopped = false; !stopped;) {
      Poller poller;
      poller.OnReadable(stop_, [&] { stopped = true; });
      WatchStandbys(poller);
      WatchChildren(poller);
      poller.OnReadable(*listener_, [this] { AcceptCaller(); });
      poller.OnReadable(*scrapes_, [this] {
        if (const Fd socket = Accept(*scrapes_); socket && ChildrenOf(kScraper) < kScrapesAtOnce)
          children_.push_back({Fork(socket, AnswerScrape), kScraper});
      });
      BestEffort([&] { poller.RunOne(); });
    }
  }

 private:
  static constexpr uid_t kScraper = -1;

  struct Child {
    Process process;
    uid_t user;
  };

  struct Standby {
    Fd socket;
    bool booted = false;
  };

  // The child keeps no socket of ours but `socket`: a run can outlive this daemon, and must not hold its
  // listener open.
  Process Fork(const Fd& socket, void (*body)(const Context&, Fd)) const {
    return Process::Fork(0, [&] {
      constexpr int kKept = 3;
      Check(dup3(*socket, kKept, O_CLOEXEC), "keep a socket");
      Check(
          close_range(kKept + 1, Context::kCountersFd - 1, 0) | close_range(Context::kCountersFd + 1, ~0U, 0),
          "close the fork server's descriptors");
      body(context_, Fd(kKept));
      _exit(0);
    });
  }

  void StartHousekeeper() {
    next_housekeeper_ = After(std::chrono::seconds(1));
    auto [ours, theirs] = MakeSocketPair();
    housekeeper_.emplace(Fork(theirs, KeepHouse));
    wake_housekeeper_ = std::move(ours);
  }

  void WatchChildren(Poller& poller) {
    if (housekeeper_) {
      poller.OnReadable(housekeeper_->fd(), [this] { housekeeper_.reset(); });
    } else {
      poller.At(next_housekeeper_, [this] { StartHousekeeper(); });
    }
    for (auto child = children_.begin(); child != children_.end(); ++child) {
      poller.OnReadable(child->process.fd(), [this, child] {
        const OnExit forget([&] { children_.erase(child); });
        if (child->process.Wait() != 0) send(*wake_housekeeper_, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
      });
    }
  }

  size_t ChildrenOf(uid_t user) const { return std::ranges::count(children_, user, &Child::user); }

  void AcceptCaller() {
    const Fd socket = Accept(*listener_);
    if (!socket) return;
    const uid_t user = PeerCredentials(*socket).uid;
    if (user == 0 || ChildrenOf(user) < kRequestsOfOneUser + context_.config.ceilings.runs)
      children_.push_back({Fork(socket, AnswerCaller), user});
  }

  void WatchStandbys(Poller& poller) {
    for (auto standby = standbys_.begin(); standby != standbys_.end(); ++standby) {
      poller.OnReadable(*standby->socket, [this, standby] {
        char byte = 0;
        const bool was_booted = std::exchange(standby->booted, true);
        if (read(*standby->socket, &byte, 1) == 1) return;
        standbys_.erase(standby);
        next_refill_ = was_booted ? After(kRefillDelay) : After(kRetryDelay);
      });
    }
    // They boot one at a time.
    if (standbys_.size() >= context_.config.warm || !std::ranges::all_of(standbys_, &Standby::booted) ||
        std::ranges::count(context_.config.runtimes, SandboxSpec().runtime) == 0)
      return;
    poller.At(next_refill_, [this] {
      next_refill_ = After(kRefillDelay);
      auto [ours, theirs] = MakeSocketPair();
      children_.push_back({Fork(theirs, StandBy), 0});
      standbys_.push_back({std::move(ours)});
    });
  }

  int stop_;
  Context context_;
  Fd listener_;
  Fd scrapes_;
  std::list<Child> children_;
  std::list<Standby> standbys_;
  Clock::time_point next_refill_;
  std::optional<Process> housekeeper_;
  Fd wake_housekeeper_;
  Clock::time_point next_housekeeper_;
};

}  // namespace

void Serve(Daemon& daemon) {
  ForkServer server(daemon);
  daemon.AnnounceReady();
  server.Serve();
}

}  // namespace cordon::launcher
