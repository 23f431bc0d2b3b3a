#pragma once

#include "netplane/netlink.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

// The nftables rules, which fence the runs whether or not the eBPF filter is there.
//
// `netdev cordon` has a chain for each run. It sees whole frames, as the eBPF filter does, before the kernel
// strips tags or joins fragments. `inet cordon` keeps everyone else away from gateways and sandboxes.
class Firewall : Immovable {
 public:
  // Replaces whatever an earlier netplane left.
  Firewall();
  ~Firewall();

  void Admit(const Wiring& wiring);
  void Forget(const Wiring& wiring);

 private:
  Netlink netfilter_;
};

}  // namespace cordon::netplane
