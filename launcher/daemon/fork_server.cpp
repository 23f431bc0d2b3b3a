#include "launcher/daemon/fork_server.h"

#include <grp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/daemon/metrics.h"
#include "launcher/daemon/requests.h"
#include "launcher/host/ceilings.h"
#include "launcher/host/store.h"
#include "launcher/monitor/pool.h"
#include "launcher/sandbox/stage.h"

namespace cordon::launcher {
namespace {

// Booting the next warm sandbox takes a processor, so the run that took the last one gets a head start.
constexpr std::chrono::milliseconds kRefillDelay{50};
constexpr std::chrono::seconds kRefillAfterFailure{10};
// Beside its runs, so that no user can fill the host with launchers that only wait.
constexpr size_t kRequestsOfOneUser = 512;

Context Survey(const Daemon& daemon) {
  host::CheckKernel();
  void* shared = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) Check(-1, "map the counters");
  Context context{daemon.instance,
                  daemon.config,
                  host::FindRunsc(daemon.config),
                  host::FindCgroups(),
                  host::FindTool("mkfs.ext4", "e2fsprogs"),
                  SiblingProgram("cordon-gateway"),
                  SiblingProgram("cordon-init"),
                  HostKey::Load(daemon.instance.State() / "host.key"),
                  new (shared) Counters()};
  Cgroup::PrepareHost(context.cgroups);
  MakeFolder(Stage::PathFor(daemon.instance), 0700);
  // OpenSSL loads what these need on first use, which every launcher would otherwise pay for.
  Chain().Append("", {{"signature", context.key.Sign("")}});
  return context;
}

std::optional<gid_t> MembersGroup() {
  const group* members = getgrnam(kGroup);
  return members ? std::optional(members->gr_gid) : std::nullopt;
}

class ForkServer : Immovable {
 public:
  explicit ForkServer(const Daemon& daemon) : stop_(*daemon.stop), context_(Survey(daemon)) {
    Sweep();
    fs::remove_all(daemon.instance.Runtime() / "warm");
    if (daemon.config.metrics) scrapes_ = ListenForScrapes(*daemon.config.metrics);
    listener_ = Listen(daemon.instance.Socket(kLauncher), MembersGroup());
  }

  // Runs go on without us, and the next fork server finds them in the registry.
  ~ForkServer() {
    standbys_.clear();
    for (auto& [fd, child] : children_) child.process.Detach();
  }

  void Serve() {
    for (uint64_t ticks = 0;;) {
      std::vector<int> fds = {stop_};
      for (const auto& [fd, standby] : standbys_) fds.push_back(fd);
      for (const auto& [fd, child] : children_) fds.push_back(fd);
      fds.insert(fds.end(), {*listener_, *scrapes_});
      const auto ready = AwaitReadable(fds, std::min(next_tick_, WantsStandby() ? next_refill_ : kNever));
      if (ready == stop_) return;
      if (ready) BestEffort([&] { Attend(*ready); });
      if (WantsStandby() && Clock::now() >= next_refill_) BestEffort([this] { Refill(); });
      if (Clock::now() < next_tick_) continue;
      BestEffort([this] { Sweep(); });
      BestEffort([&] { EnforceCeilings(context_, ++ticks % 3 == 0); });
      next_tick_ = Clock::now() + std::chrono::seconds(1);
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

  void Sweep() const {
    SweepDeadRuns(context_.instance);
    Store(context_).SealAbandoned();
  }

  // The child keeps nothing of ours but `socket`: a run can outlive this daemon, and must not hold its
  // listener open.
  void Fork(const Fd& socket, uid_t user, void (*body)(const Context&, Fd)) {
    Process child = Process::Fork(0, [&] {
      constexpr int kKept = 3;
      Check(dup3(*socket, kKept, O_CLOEXEC), "keep a socket");
      Check(close_range(kKept + 1, ~0U, 0), "close the fork server's descriptors");
      body(context_, Fd(kKept));
      _exit(0);
    });
    const int fd = child.fd();
    children_.emplace(fd, Child{std::move(child), user});
  }

  size_t ChildrenOf(uid_t user) const {
    return std::ranges::count(children_, user, [](const auto& entry) { return entry.second.user; });
  }

  void Attend(int ready) {
    if (children_.contains(ready)) {
      if (children_.extract(ready).mapped().process.Wait() != 0) Sweep();
    } else if (standbys_.contains(ready)) {
      char word = 0;
      const bool was_booted = std::exchange(standbys_.at(ready).booted, true);
      if (read(ready, &word, 1) == 1) return;
      standbys_.erase(ready);
      next_refill_ = Clock::now() + (was_booted ? kRefillDelay : kRefillAfterFailure);
    } else if (const Fd socket = Accept(ready); socket && ready == *scrapes_) {
      if (ChildrenOf(kScraper) < 4) {
        Fork(socket, kScraper,
             [](const Context& context, Fd connection) { AnswerScrape(context, connection); });
      }
    } else if (socket) {
      const uid_t user = PeerCredentials(*socket).uid;
      if (user == 0 || ChildrenOf(user) < kRequestsOfOneUser + context_.config.ceilings.runs)
        Fork(socket, user, AnswerCaller);
    }
  }

  // They boot one at a time.
  bool WantsStandby() const {
    return standbys_.size() < context_.config.warm &&
           std::ranges::count(context_.config.runtimes, Shape().runtime) > 0 &&
           std::ranges::all_of(standbys_, [](const auto& entry) { return entry.second.booted; });
  }

  void Refill() {
    next_refill_ = Clock::now() + kRefillDelay;
    auto [ours, theirs] = MakeSocketPair();
    Fork(theirs, 0, StandBy);
    const int fd = *ours;
    standbys_.emplace(fd, Standby{std::move(ours)});
  }

  int stop_;
  Context context_;
  Fd listener_;
  Fd scrapes_;
  std::map<int, Child> children_;
  std::map<int, Standby> standbys_;
  Clock::time_point next_tick_;
  Clock::time_point next_refill_;
};

}  // namespace

void Serve(Daemon& daemon) {
  ForkServer server(daemon);
  daemon.AnnounceReady();
  server.Serve();
}

}  // namespace cordon::launcher
