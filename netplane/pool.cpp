#include "netplane/pool.h"

#include <algorithm>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "common/base/text.h"
#include "common/net/address.h"

namespace cordon::netplane {
namespace {

bool Competes(const Ipv4Range& route, const Ipv4Range& pool) {
  return route.prefix >= 8 && route.Overlaps(pool);
}

// The destinations of the routes that are not for a run's own link.
std::vector<Ipv4Range> HostNetworks(const std::vector<HostRoute>& routes, const std::vector<Wiring>& leases) {
  std::set<unsigned> own_links;
  for (const Wiring& lease : leases) own_links.insert(lease.link_index);
  std::vector<Ipv4Range> networks;
  for (const HostRoute& route : routes) {
    if (!own_links.contains(route.link)) networks.push_back(route.destination);
  }
  return networks;
}

std::optional<Ipv4Range> FirstWithRoom(const Config& config, const std::vector<Ipv4Range>& networks) {
  if (!FreeSubnets(config.pool, networks).empty()) return config.pool;
  for (const Ipv4Range& pool : config.fallback_pools) {
    if (!FreeSubnets(pool, networks).empty()) return pool;
  }
  return std::nullopt;
}

std::string WhyExhausted(const Pool& pool, const std::vector<Ipv4Range>& networks,
                         const fs::path& config_file) {
  if (!FreeSubnets(pool.range, networks).empty()) {
    return fmt::format(
        "every /24 of {} is in use by a run or a host route; end a run, or set another `pool` in {}, such as "
        "a /14, and restart the daemons",
        pool.range.ToString(), config_file.native());
  }
  const auto other = FirstWithRoom(Config(), networks);
  return fmt::format(
      "the host routes or denies {}, which covers the pool {}; set {} at the top of {} and restart the "
      "daemons",
      Join(pool.overlapping_routes, ", "), pool.range.ToString(),
      other ? fmt::format("pool = \"{}\"", other->ToString())
            : "`pool` to a range that `ip route show table all` does not list",
      config_file.native());
}

}  // namespace

std::vector<Ipv4Range> DeniedRanges(const std::vector<DenyRule>& rules, uint16_t port) {
  std::vector<Ipv4Range> denied;
  for (const DenyRule& rule : rules) {
    const auto range = AddressRange::Parse(rule.host == "*" ? "0.0.0.0/0" : rule.host);
    if (!range || !range->first.AsIpv4() || range->prefix < 96) continue;
    if (!rule.ports.empty() && std::ranges::count(rule.ports, port) == 0) continue;
    Ipv4Range& added = denied.emplace_back(*range->first.AsIpv4(), range->prefix - 96);
    added.first &= added.Mask();
  }
  return denied;
}

Pool ChoosePool(const Config& config, const std::vector<HostRoute>& routes, const std::vector<Wiring>& leases,
                const fs::path& config_file) {
  std::vector<Ipv4Range> networks = HostNetworks(routes, leases);
  std::ranges::copy(DeniedRanges(config.deny, 0), std::back_inserter(networks));
  Pool pool{.range = FirstWithRoom(config, networks).value_or(config.pool)};
  for (const Ipv4Range& network : networks) {
    if (Competes(network, pool.range)) pool.overlapping_routes.push_back(network.ToString());
  }

  std::vector<Ipv4Range> taken = networks;
  for (const Wiring& lease : leases) {
    taken.push_back(lease.subnet.Range());
    // A run from before the pool changed may have a direct rule for addresses that are now the pool's.
    for (const DirectRule& rule : lease.direct) {
      if (rule.range.Overlaps(pool.range))
        taken.push_back(rule.range.prefix < pool.range.prefix ? pool.range : rule.range);
    }
  }
  pool.free = FreeSubnets(pool.range, taken);
  if (pool.free.empty()) pool.why_exhausted = WhyExhausted(pool, networks, config_file);
  return pool;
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
