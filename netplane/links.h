#pragma once

#include <string>
#include <vector>

#include "common/fd.h"
#include "netplane/netlink.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

// The links, addresses and routes of one network namespace.
class Links {
 public:
  Links() : netlink_(NETLINK_ROUTE) {}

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
  // The destinations of the routes in every table.
  std::vector<Ipv4Range> Routes();

 private:
  Netlink netlink_;
};

// A new network namespace. It has no name, so it ends with its last descriptor and process.
struct Namespace {
  Fd fd;
  Links links;

  static Namespace Create();
};

}  // namespace cordon::netplane
