#include "netplane/server.h"

#include <algorithm>
#include <list>

#include "common/protocol/channel.h"
#include "common/sys/privileges.h"
#include "common/sys/process.h"
#include "netplane/leases.h"

namespace cordon::netplane {
namespace {

constexpr std::chrono::seconds kRepairInterval{1};

class Server {
 public:
  explicit Server(const Daemon& daemon) : daemon_(&daemon), leases_(daemon.instance, daemon.config) {
    for (const auto& [owner, wiring] : leases_.all()) BestEffort([&] { owners_[owner] = OpenPidfd(owner); });
  }

  void Run(int listener) {
    auto next_repair = Clock::now();
    for (bool stopped = false; !stopped;) {
      // A new lease comes before clearing away an old one, which is slow.
      Poller poller;
      poller.OnReadable(*daemon_->stop, [&] { stopped = true; });
      poller.OnReadable(leases_.tripwire().fd(), [this] {
        for (const uid_t uid : leases_.tripwire().TakeTrips()) Tell(&Wiring::tripwire_uid, uid, Tripped{});
      });
      for (auto client = clients_.begin(); client != clients_.end(); ++client) {
        poller.OnReadable(client->channel.fd(), [this, client] {
          if (!Answer(*client)) clients_.erase(client);
        });
        if (client->channel.unsent() > 0)
          poller.OnWritable(client->channel.fd(), [client] { client->channel.Flush(); });
      }
      poller.OnReadable(listener, [&] { AcceptClient(listener); });
      poller.OnReadable(leases_.fence().samples_fd(), [this] { PassOnSamples(); });
      for (const auto& [owner, exit] : owners_)
        poller.OnReadable(*exit, [this, pid = owner] { leases_.Release(owners_.extract(pid).key()); });
      poller.At(next_repair, [&] {
        BestEffort([this] { ReleaseOrphans(); });
        BestEffort([this] { leases_.Repair(); });
        next_repair = After(kRepairInterval);
      });
      BestEffort([&] { poller.RunOne(); });
    }
    ReleaseOrphans();
  }

 private:
  struct Client {
    Channel<FromNetplane, ToNetplane> channel;
    pid_t pid;
    bool hears_events = false;
    std::vector<Fd> fds;  // Of the request that is being answered.
  };

  void AcceptClient(int listener) {
    Fd socket = Accept(listener);
    if (!socket) return;
    const pid_t pid = PeerCredentials(*socket).pid;
    clients_.push_back({{std::move(socket), "a monitor", 4 * kMiB}, pid});
  }

  void ReleaseOrphans() {
    for (const auto& [owner, wiring] : std::map(leases_.all())) {
      if (owners_.contains(owner) && !AwaitReadable(*owners_[owner], Clock::now())) continue;
      owners_.erase(owner);
      leases_.Release(owner);
    }
  }

  void PassOnSamples() {
    for (const auto& [link, sample] : leases_.fence().TakeSamples()) Tell(&Wiring::link_index, link, sample);
  }

  // A monitor that does not listen misses the samples, so that its queue stays short.
  void Tell(uint32_t Wiring::* field, uint32_t value, const auto& event) {
    for (Client& client : clients_) {
      const auto lease = leases_.all().find(client.pid);
      const bool is_its_own =
          client.hears_events && lease != leases_.all().end() && lease->second.*field == value;
      const bool is_sample = std::same_as<decltype(event), const PacketDropped&>;
      if (is_its_own && (!is_sample || client.channel.unsent() == 0)) client.channel.Post(event);
    }
  }

  // Returns whether the client stays.
  bool Answer(Client& client) {
    try {
      auto request = client.channel.TryReceive();
      if (!request) return !client.channel.closed();
      client.fds = std::move(request->fds);
      std::visit([&](const auto& message) { this->Handle(client, message); }, request->message);
      return true;
    } catch (const std::exception& error) {
      BestEffort([&] { client.channel.Post(Failure::Of(error)); });
      return false;
    }
  }

  // These are all that the netplane will do.
  void Handle(Client& client, const LeaseRequest& request) {
    Fd owner = OpenPidfd(client.pid);
    FdQueue given(std::move(client.fds));
    const Fd network_namespace = given.Take();
    const std::vector<Fd> fds = leases_.Grant(client.pid, request, *network_namespace, Links(given.Take()));
    owners_[client.pid] = std::move(owner);
    const Wiring& wiring = leases_.Of(client.pid);
    client.channel.Post(LeaseGranted{wiring.subnet, wiring.pool, wiring.link_index, wiring.http_port},
                        Borrow(fds));
    client.hears_events = true;
  }
  void Handle(Client& client, const LeaseResume& /*request*/) {
    leases_.Of(client.pid);
    client.channel.Post(Ok{});
    client.hears_events = true;
  }
  void Handle(Client& client, const MapLease& request) {
    leases_.Map(client.pid, request, Links(FdQueue(std::move(client.fds)).Take()));
    client.channel.Post(Ok{});
  }
  void Handle(Client& client, const OpenDirect& request) {
    leases_.Open(client.pid, request);
    client.channel.Post(Ok{});
  }
  void Handle(Client& client, const LimitBandwidth& request) {
    leases_.Limit(client.pid, request, Links(FdQueue(std::move(client.fds)).Take()));
    client.channel.Post(Ok{});
  }
  void Handle(Client& client, const ArmTripwire& request) {
    leases_.Arm(client.pid, request);
    client.channel.Post(Ok{});
  }
  void Handle(Client& client, const DropsQuery& /*request*/) {
    PassOnSamples();
    client.channel.Post(leases_.fence().DropsOf(leases_.Of(client.pid)));
  }
  void Handle(Client& client, const NetworkQuery& /*request*/) { client.channel.Post(leases_.Status()); }
  const Daemon* daemon_;
  Leases leases_;
  std::list<Client> clients_;
  std::map<pid_t, Fd> owners_;  // Each is readable once its process has ended.
};

// As when CORDON_DIR is in a user's home. Root then needs a capability to get there.
bool IsBelowClosedFolder(const fs::path& path) {
  for (fs::path folder = fs::canonical(path); folder.has_relative_path(); folder = folder.parent_path()) {
    const struct stat status = StatusOf(*Open(folder, O_PATH));
    if (status.st_uid != 0 && (status.st_mode & S_IXOTH) == 0) return true;
  }
  return false;
}

// Two netplanes in one network namespace would delete each other's links and rules. The lock is in /run,
// where every instance can see it and no other user can take it.
Fd ClaimNetwork() {
  const auto id = StatusOf(*Open("/proc/self/ns/net", O_RDONLY)).st_ino;
  Fd file = Open(fmt::format("/run/cordon-netplane-{}.lock", id), O_RDWR | O_CREAT, 0600);
  if (lockf(*file, F_TLOCK, 0) < 0) {
    Fail(
        "another Cordon instance uses this network namespace; stop it, or give this one a namespace of its "
        "own");
  }
  return file;
}

}  // namespace

void Serve(Daemon& daemon) {
  const Fd claim = ClaimNetwork();
  Server server(daemon);
  const Fd listener = Listen(daemon.instance.Socket(kNetplane));
  // The programs are loaded and their file system is mounted, so links, rules and maps are all that is left.
  if (IsBelowClosedFolder(daemon.instance.Runtime())) {
    KeepOnlyCapabilities({CAP_NET_ADMIN, CAP_BPF, CAP_DAC_READ_SEARCH});
  } else {
    KeepOnlyCapabilities({CAP_NET_ADMIN, CAP_BPF});
  }
  daemon.AnnounceReady();
  server.Run(*listener);
}

}  // namespace cordon::netplane
