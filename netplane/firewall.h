#pragma once

#include <set>

#include "netplane/netlink.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

// The nftables rules, which fence the runs whether or not the eBPF filter is there.
//
// `netdev cordon` has a chain for each run. It sees whole frames, as the eBPF filter does, before the kernel
// strips tags or joins fragments. `inet cordon` keeps everyone else away from gateways and sandboxes. `ip
// cordon` masquerades for direct rules.
class Firewall : Immovable {
 public:
  Firewall() : netfilter_(NETLINK_NETFILTER) {}

  // Makes all the tables anew, at one stroke. `borrowed` are the links that forward only for direct rules.
  void Replace(const std::vector<Wiring>& runs, const std::set<unsigned>& borrowed);
  void Remove();
  void Admit(const Wiring& wiring);
  void Forget(const Wiring& wiring);
  // Whether no rule of ours has been removed, or added to.
  bool IsIntact();

 private:
  Netlink netfilter_;
  std::map<std::string, size_t> rules_;  // How many there should be, by link. The shared ones have none.
  std::optional<uint32_t> checked_generation_;
};

}  // namespace cordon::netplane
