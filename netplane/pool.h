#pragma once

#include <vector>

#include "common/net/ipv4.h"

namespace cordon::netplane {

// Whether a route leads to a real network that shares addresses with the pool. One shorter than /8 is a way
// to everywhere, as a default route or a VPN's two halves are.
bool Competes(const Ipv4Range& route, const Ipv4Range& pool);

// The /24s of the pool that no competing route overlaps, lowest first.
std::vector<Subnet> FreeSubnets(const Ipv4Range& pool, const std::vector<Ipv4Range>& routes);

}  // namespace cordon::netplane
