#pragma once

#include <string>
#include <vector>

#include "common/host/config.h"
#include "common/net/ipv4.h"
#include "common/sys/files.h"
#include "netplane/links.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

// The pool that the next lease comes from, as the host's routes and the live leases stand.
struct Pool {
  Ipv4Range range;
  std::vector<Subnet> free;  // Lowest first.
  std::vector<std::string> overlapping_routes;
  std::string why_exhausted;  // With the fix. Empty while a subnet is free.
};

// Takes the configured pool, unless the host routes all of it and a fallback has room.
Pool ChoosePool(const Config& config, const std::vector<HostRoute>& routes, const std::vector<Wiring>& leases,
                const fs::path& config_file);

// The IPv4 ranges that the rules deny on this port.
std::vector<Ipv4Range> DeniedRanges(const std::vector<DenyRule>& rules, uint16_t port);

// The /24s of the pool that no route overlaps, lowest first. A route shorter than /8 does not count: it is a
// way to everywhere, as a default route or a VPN's two halves are.
std::vector<Subnet> FreeSubnets(const Ipv4Range& pool, const std::vector<Ipv4Range>& routes);

}  // namespace cordon::netplane
