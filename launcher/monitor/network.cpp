#include "launcher/monitor/network.h"

#include <linux/netlink.h>

#include "common/host/daemon.h"

namespace cordon::launcher {

NetplaneChannel ConnectToNetplane(const Instance& instance) {
  Fd socket = Connect(instance.Socket(kNetplane));
  if (!socket) Fail(Code::kDaemonsDown, "the netplane is not running");
  return {std::move(socket), "the netplane"};
}

Network::Network(const Instance& instance, const LeaseRequest& request, const RunIdentity& identity)
    : instance_(&instance), netplane_(ConnectToNetplane(instance)) {
  netplane_->Send(request,
                  {*identity.network_namespace, *identity.Socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)});
  lease_ = netplane_->Expect<LeaseGranted>(&gateway_sockets_);
}

void Network::Map(const InnerNetwork& inner, const RunIdentity& identity) {
  Ask(MapLease{inner}, {*identity.Socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)});
  lease_.inner = inner;
}

void Network::Arm(const ArmTripwire& tripwire) { Ask(tripwire); }

void Network::Open(const OpenDirect& rules) { Ask(rules); }

void Network::Limit(const LimitBandwidth& limit, const RunIdentity& identity) {
  Ask(limit, {*identity.Socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)});
}

template <class Request>
void Network::Ask(const Request& request, const std::vector<int>& fds) {
  // A warm sandbox may have outlived the netplane that it knew. Nothing before a command is worth passing on.
  while (netplane_->TryReceive()) {
  }
  if (netplane_->closed()) {
    netplane_ = ConnectToNetplane(*instance_);
    netplane_->Ask<Ok>(LeaseResume{});
  }
  netplane_->Send(request, fds);
  auto answer = netplane_->Receive();
  while (answer && answer->As<PacketDropped>()) answer = netplane_->Receive();
  netplane_->Unwrap<Ok>(std::move(answer));
}

void Network::Reconnect() {
  next_attempt_ = After(std::chrono::milliseconds(500));
  if (Fd socket = Connect(instance_->Socket(kNetplane)))
    netplane_.emplace(std::move(socket), "the netplane").Post(LeaseResume{});
}

void Network::Watch(Poller& poller, const std::function<void(const FromNetplane&)>& take) {
  if (!netplane_) {
    poller.At(next_attempt_, [this] { Reconnect(); });
    return;
  }
  netplane_->Watch(poller, [this, take](std::optional<NetplaneChannel::Incoming> news) {
    if (!news) {
      netplane_.reset();
    } else if (news->As<Failure>()) {
      Fail(Code::kPeerGone, "the netplane has restarted without this run's lease");
    } else {
      take(news->message);
    }
  });
}

bool Network::RequestDrops() {
  if (!netplane_) Reconnect();
  if (netplane_) netplane_->Post(DropsQuery{});
  return netplane_.has_value();
}

}  // namespace cordon::launcher
