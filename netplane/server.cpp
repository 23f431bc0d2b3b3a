#include "netplane/server.h"

#include <algorithm>

#include "common/protocol/channel.h"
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
    for (auto next_repair = Clock::now();;) {
      // A new lease comes before clearing away an old one, which is slow.
      std::vector<int> fds = {*daemon_->stop, leases_.tripwire().fd()};
      for (const auto& [fd, client] : clients_) fds.push_back(fd);
      fds.insert(fds.end(), {listener, leases_.fence().samples_fd()});
      for (const auto& [owner, fd] : owners_) fds.push_back(*fd);

      const int ready = AwaitReadable(fds, next_repair).value_or(-1);
      if (ready == *daemon_->stop) break;
      BestEffort([&] { Attend(ready, listener); });
      if (Clock::now() < next_repair) continue;
      BestEffort([this] { ReleaseOrphans(); });
      BestEffort([this] { leases_.Repair(); });
      next_repair = Clock::now() + kRepairInterval;
    }
    ReleaseOrphans();
  }

 private:
  struct Client {
    Channel channel;
    pid_t pid;
    bool hears_events = false;
  };

  void Attend(int ready, int listener) {
    const auto owner = std::ranges::find(owners_, ready, [](const auto& entry) { return *entry.second; });
    if (owner != owners_.end()) {
      leases_.Release(owners_.extract(owner).key());
    } else if (clients_.contains(ready)) {
      if (!Answer(clients_.at(ready))) clients_.erase(ready);
    } else if (ready == leases_.tripwire().fd()) {
      for (const uid_t uid : leases_.tripwire().TakeTrips()) Tell(&Wiring::tripwire_uid, uid, Tripped{});
    } else if (ready == leases_.fence().samples_fd()) {
      PassOnSamples();
    } else if (Fd socket = ready == listener ? Accept(listener) : Fd()) {
      const int fd = *socket;
      clients_.emplace(fd, Client{{std::move(socket), "a launcher", kMiB}, PeerCredentials(fd).pid});
    }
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

  // One launcher that does not listen must not hold up the rest.
  void Tell(uint32_t Wiring::* field, uint32_t value, const Message& event) {
    for (auto& [fd, client] : clients_) {
      const auto lease = leases_.all().find(client.pid);
      const bool is_its_own =
          client.hears_events && lease != leases_.all().end() && lease->second.*field == value;
      if (is_its_own && AwaitWritable(fd, Clock::now())) client.channel.TrySend(event);
    }
  }

  // Returns whether the client stays.
  bool Answer(Client& client) {
    try {
      const auto request = client.channel.Receive();
      if (request) std::visit([&](const auto& message) { this->Handle(client, message); }, request->message);
      return request.has_value();
    } catch (const std::exception& error) {
      client.channel.TrySend(Failure{error.what()});
      return false;
    }
  }

  // These are all that the netplane will do.
  void Handle(Client& client, const LeaseRequest& request) {
    Fd owner = OpenPidfd(client.pid);
    const std::vector<Fd> fds = leases_.Grant(client.pid, request.run);
    owners_[client.pid] = std::move(owner);
    const Wiring& wiring = leases_.Of(client.pid);
    client.channel.Send(LeaseGranted{wiring.subnet, wiring.pool, wiring.link_index, wiring.http_port},
                        Borrow(fds));
    client.hears_events = true;
  }
  void Handle(Client& client, const LeaseResume& /*request*/) {
    leases_.Of(client.pid);
    client.channel.Send(Ok{});
    client.hears_events = true;
  }
  void Handle(Client& client, const OpenDirect& request) {
    leases_.Open(client.pid, request);
    client.channel.Send(Ok{});
  }
  void Handle(Client& client, const ArmTripwire& request) {
    leases_.Arm(client.pid, request.uid);
    client.channel.Send(Ok{});
  }
  void Handle(Client& client, const DropsQuery& /*request*/) {
    PassOnSamples();
    client.channel.Send(leases_.fence().DropsOf(leases_.Of(client.pid)));
  }
  void Handle(Client& client, const NetworkQuery& /*request*/) { client.channel.Send(leases_.Status()); }
  static void Handle(Client& /*client*/, const auto& /*request*/) {
    Fail("that is no request for the netplane");
  }

  const Daemon* daemon_;
  Leases leases_;
  std::map<int, Client> clients_;
  std::map<pid_t, Fd> owners_;  // Each is readable once its process has ended.
};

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
  daemon.AnnounceReady();
  server.Run(*listener);
}

}  // namespace cordon::netplane
