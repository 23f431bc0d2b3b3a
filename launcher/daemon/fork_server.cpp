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
#include "launcher/daemon/warm_pool.h"
#include "launcher/host/cgroup.h"
#include "launcher/monitor/pool.h"

namespace cordon::launcher {
namespace {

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

// The standard three stay too.
void CloseAllBut(std::vector<int> kept) {
  std::ranges::sort(kept);
  unsigned first = STDERR_FILENO + 1;
  for (const unsigned fd : kept) {
    if (first < fd) Check(close_range(first, fd - 1, 0), "close the fork server's descriptors");
    first = std::max(first, fd + 1);
  }
  Check(close_range(first, ~0U, 0), "close the fork server's descriptors");
}

class ForkServer : Immovable {
 public:
  explicit ForkServer(const Daemon& daemon)
      : stop_(*daemon.stop),
        context_(Survey(daemon)),
        pool_(context_.config, std::bind_front(&ForkServer::StartStandby, this)) {
    Sweep(context_);
    ForgetStandbys(daemon.instance);
    if (daemon.config.metrics) scrapes_ = ListenForScrapes(*daemon.config.metrics);
    listener_ = Listen(daemon.instance.Socket(kLauncher), MembersGroup());
    DropUnusedCapabilities();
  }

  // Runs go on without us, and the next fork server finds them in the registry.
  ~ForkServer() {
    pool_.Clear();
    for (Child& child : children_) child.process.Detach();
  }

  void Serve() {
    for (bool stopped = false; !stopped;) {
      Poller poller;
      poller.OnReadable(stop_, [&] { stopped = true; });
      pool_.Watch(poller);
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

  // The child gets `socket`, and keeps no other descriptor of ours but those in `kept`: a run can outlive
  // this daemon, and must not hold its listener open.
  Process Fork(const Fd& socket, const std::function<void(const Context&, Fd)>& body,
               std::vector<int> kept = {}) const {
    return Process::Fork(0, [&] {
      kept.insert(kept.end(), {*socket, Context::kCountersFd});
      CloseAllBut(std::move(kept));
      body(context_, Fd(*socket));
      _exit(0);
    });
  }

  void StartStandby(const Blueprint& blueprint, const Fd& socket) {
    const auto body = [&](const Context& context, Fd to_us) {
      StandBy(context, blueprint, std::move(to_us));
    };
    children_.push_back({Fork(socket, body, Borrow(blueprint.descriptors)), 0});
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
    if (user != 0 && ChildrenOf(user) >= kRequestsOfOneUser + context_.config.ceilings.runs) return;
    const auto body = [this](const Context& context, Fd caller) {
      AnswerCaller(context, std::move(caller), pool_.misses());
    };
    children_.push_back({Fork(socket, body, {pool_.misses()}), user});
  }

  int stop_;
  Context context_;
  WarmPool pool_;
  Fd listener_;
  Fd scrapes_;
  std::list<Child> children_;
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
