#pragma once

#include <string>
#include <vector>

#include "common/sys/fd.h"
#include "netplane/netlink.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

struct HostRoute {
  Ipv4Range destination;
  bool is_local = false;  // It ends at this host.
  unsigned link = 0;
};

// The links, addresses and routes of one network namespace.
class Links {
 public:
  Links() : netlink_(NETLINK_ROUTE) {}
  // Of the namespace that the socket was made in.
  explicit Links(Fd socket) : netlink_(std::move(socket)) {}

  // Both ends start down. The sandbox's is made straight into `peer_namespace`.
  void AddVeth(const std::string& name, const std::string& peer_name, int peer_namespace, Subnet subnet);
  // Deletes the peer too. A link that is already gone is no error.
  void Delete(const std::string& name);
  unsigned IndexOf(const std::string& name);
  std::vector<std::string> Names();

  void SkipIpv6Address(unsigned link);
  void AddAddress(unsigned link, Ipv4 address);
  void SetUp(unsigned link);
  void AddDefaultRoute(unsigned link, Ipv4 gateway);
  // Makes the host take packets for the range as its own.
  void AddLocalRoute(unsigned link, const Ipv4Range& range);
  // Routes an address to the link ahead of every policy rule, such as a VPN's.
  void AddPriorityRoute(unsigned link, Ipv4 address);
  // So that the host never asks for it by ARP.
  void AddNeighbour(unsigned link, Ipv4 address, const Mac& mac);
  // Of what leaves the link, with a token bucket.
  void LimitRate(unsigned link, uint64_t bytes_per_second);
  // Of every table, apart from `throw` routes, which lead nowhere.
  std::vector<HostRoute> Routes();

 private:
  void AddToLocalTable(unsigned link, const Ipv4Range& range, uint8_t type, uint8_t scope);

  Netlink netlink_;
};

}  // namespace cordon::netplane
