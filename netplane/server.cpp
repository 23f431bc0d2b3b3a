#include "netplane/server.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "common/channel.h"
#include "netplane/host_firewall.h"
#include "netplane/lease.h"
#include "netplane/pool.h"

namespace cordon::netplane {
namespace {

struct Client {
  Channel channel;
  std::unique_ptr<Lease> lease;
};

class Server {
 public:
  explicit Server(const Daemon& daemon) : daemon_(&daemon), pool_(daemon.config.pool) {
    host_.fence.Pin(daemon.instance.BpfMount());
  }

  void Run(int listener) {
    while (true) {
      std::vector<int> fds = {*daemon_->stop, listener};
      for (const auto& [fd, client] : clients_) fds.push_back(fd);
      const int ready = AwaitReadable(fds).value_or(*daemon_->stop);
      if (ready == *daemon_->stop) return;
      if (ready != listener) {
        if (!Answer(clients_.at(ready))) clients_.erase(ready);
      } else if (Fd socket = Accept(listener)) {
        const int fd = *socket;
        clients_.emplace(fd, Client{{std::move(socket), "a launcher", 64 * kKiB}});
      }
    }
  }

 private:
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
    if (client.lease) Fail("a connection holds one lease");
    if (request.run.size() != 8 || request.run.find_first_not_of("0123456789abcdef") != std::string::npos) {
      Fail("a run's id is eight hex digits");
    }
    // A leased subnet has a route too, so the kernel's table is the only list.
    const auto free = FreeSubnets(pool_, host_.links.Routes());
    if (free.empty()) {
      Fail(
          "every /24 of {} is in use by a run or a host route; set another `pool` in {} and restart the "
          "daemons",
          pool_.ToString(), daemon_->instance.ConfigFile().native());
    }
    client.lease = std::make_unique<Lease>(host_, request.run, pool_, free.front());
    const Wiring& wiring = client.lease->wiring();
    client.channel.Send(LeaseGranted{wiring.subnet, wiring.link_index, wiring.http_port},
                        client.lease->Descriptors());
  }

  static void Handle(Client& client, const LeaseRelease& /*request*/) {
    if (!client.lease) Fail("there is no lease to release");
    client.channel.Send(std::exchange(client.lease, nullptr)->Release());
  }

  void Handle(Client& client, const NetworkQuery& /*request*/) {
    const auto routes = host_.links.Routes();
    NetworkStatus status{pool_.ToString(), FreeSubnets(pool_, routes).size(), {}, HostFirewallMend()};
    for (const Ipv4Range& route : routes) {
      if (Competes(route, pool_) && !IsLeased(route)) status.overlapping_routes.push_back(route.ToString());
    }
    client.channel.Send(status);
  }

  static void Handle(Client& /*client*/, const auto& /*request*/) {
    Fail("that is no request for the netplane");
  }

  bool IsLeased(const Ipv4Range& route) const {
    return std::ranges::any_of(clients_, [&](const auto& entry) {
      return entry.second.lease && entry.second.lease->wiring().subnet.Range().Contains(route.first);
    });
  }

  const Daemon* daemon_;
  Ipv4Range pool_;
  Host host_;
  std::map<int, Client> clients_;
};

// Before their filters are replaced. Their runs ended when the netplane that leased them did.
void DeleteStaleLinks() {
  Links links;
  for (const auto& name : links.Names()) {
    if (name.starts_with(kLinkPrefix)) links.Delete(name);
  }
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
  DeleteStaleLinks();
  Server server(daemon);
  const Fd listener = Listen(daemon.instance.Socket(kNetplane));
  Daemon::AnnounceReady();
  server.Run(*listener);
}

}  // namespace cordon::netplane
