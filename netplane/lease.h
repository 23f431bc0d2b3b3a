#pragma once

#include "netplane/fence.h"
#include "netplane/firewall.h"
#include "netplane/links.h"

namespace cordon::netplane {

// The host's side of the network, which all leases share.
struct Host {
  Links links;
  Fence fence;
  Firewall firewall;
};

// One run's namespace, veth, listener and filter entries.
class Lease : Immovable {
 public:
  Lease(Host& host, std::string_view run, Ipv4Range pool, Subnet subnet);
  ~Lease();

  const Wiring& wiring() const { return wiring_; }
  // The namespace, then the listener.
  std::vector<int> Descriptors() const { return {*namespace_, *listener_}; }

  Drops Release();

 private:
  void Wire(Links& inside);

  Host* host_;
  Wiring wiring_;
  Fd namespace_;
  // Held to the end, so that no host service can take the admitted port when the gateway dies.
  Fd listener_;
  bool released_ = false;
};

}  // namespace cordon::netplane
