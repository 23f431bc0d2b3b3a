#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/host/instance.h"
#include "common/protocol/netplane.h"
#include "launcher/host/user_namespace.h"

namespace cordon::launcher {

NetplaneChannel ConnectToNetplane(const Instance& instance);

// The run's part of the network. The lease lasts as long as this process, whatever becomes of the netplane.
class Network : Immovable {
 public:
  Network(const Instance& instance, const LeaseRequest& request, const RunIdentity& identity);

  const LeaseGranted& lease() const { return lease_; }
  // We hold them to the end, so that no host service can take an admitted port when the gateway dies.
  std::vector<int> GatewaySockets() const { return Borrow(gateway_sockets_); }

  // For the set-up, before there is an event loop. They wait for the netplane.
  void Map(const InnerNetwork& inner, const RunIdentity& identity);
  void Arm(const ArmTripwire& tripwire);
  void Open(const OpenDirect& rules);
  void Limit(const LimitBandwidth& limit, const RunIdentity& identity);

  // Gives `take` the netplane's news, and its Drops. It finds a netplane that has restarted, and throws if
  // that one did not keep the lease.
  void Watch(Poller& poller, const std::function<void(const FromNetplane&)>& take);
  // Returns false if the netplane is away.
  bool RequestDrops();

 private:
  template <class Request>
  void Ask(const Request& request, const std::vector<int>& fds = {});
  void Reconnect();

  const Instance* instance_;
  std::optional<NetplaneChannel> netplane_;
  std::vector<Fd> gateway_sockets_;
  LeaseGranted lease_;
  Clock::time_point next_attempt_;
};

}  // namespace cordon::launcher
