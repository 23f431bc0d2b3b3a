#include "netplane/pool.h"

#include <algorithm>

namespace cordon::netplane {

bool Competes(const Ipv4Range& route, const Ipv4Range& pool) {
  return route.prefix >= 8 && route.Overlaps(pool);
}

std::vector<Subnet> FreeSubnets(const Ipv4Range& pool, const std::vector<Ipv4Range>& routes) {
  constexpr unsigned kHostBits = 32 - Subnet::kPrefix;
  std::vector<bool> taken(size_t{1} << (Subnet::kPrefix - pool.prefix));
  for (const Ipv4Range& route : routes) {
    if (!Competes(route, pool)) continue;
    const Ipv4 first = std::max(route.first, pool.first) - pool.first;
    const Ipv4 last = std::min(route.first | ~route.Mask(), pool.first | ~pool.Mask()) - pool.first;
    std::fill(taken.begin() + (first >> kHostBits), taken.begin() + (last >> kHostBits) + 1, true);
  }
  std::vector<Subnet> free;
  for (Ipv4 index = 0; index < taken.size(); ++index) {
    if (!taken[index]) free.push_back({pool.first + (index << kHostBits)});
  }
  return free;
}

}  // namespace cordon::netplane
