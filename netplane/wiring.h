#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "common/net/ipv4.h"
#include "common/policy/policy.h"
#include "common/protocol/netplane.h"

namespace cordon::netplane {

// All that the filters know about one run. It is stored, for the next netplane.
struct Wiring {
  std::string link;
  unsigned link_index = 0;
  Ipv4Range pool;
  Subnet subnet;
  uint16_t http_port = 0;
  uint16_t steered_port = 0;
  uint16_t dns_port = 0;
  std::vector<DirectRule> direct;
  uint32_t tripwire_uid = 0;
  uint64_t tripwire_cgroup = std::numeric_limits<int64_t>::max();
  int owner = 0;
  uint64_t owner_birth = 0;       // Tells it from a later process with that pid.
  std::optional<Ipv4> stand_ins;  // The first. Unset: the sandbox uses the steered addresses themselves.
  std::optional<InnerNetwork> inner;
};
CORDON_FORMAT(Wiring, ("lease", 2), link, link_index, pool, subnet, http_port, steered_port, dns_port, direct,
              tripwire_uid, tripwire_cgroup, owner, owner_birth, stand_ins, inner)

using Mac = std::array<uint8_t, 6>;

// The host's end of a run's veth is named with this and the run's id.
inline constexpr std::string_view kLinkPrefix = "cordon-";

// Locally administered, and derived from the address so that no two ends share one.
inline Mac MacFor(Ipv4 address) {
  const auto byte = [&](int shift) { return static_cast<uint8_t>(address >> shift); };
  return {0x02, 0xc0, byte(24), byte(16), byte(8), byte(0)};
}

}  // namespace cordon::netplane
