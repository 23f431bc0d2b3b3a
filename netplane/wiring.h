#pragma once

#include <array>
#include <string>

#include "common/net/ipv4.h"
#include "common/policy/policy.h"
#include "common/protocol/netplane.h"

namespace cordon::netplane {

using Mac = std::array<uint8_t, 6>;

// The host's end of a run's veth is named with this and the run's id.
inline constexpr std::string_view kLinkPrefix = "cordon-";

// Locally administered, and derived from the address so that no two ends share one.
inline Mac MacFor(Ipv4 address) {
  const auto byte = [&](int shift) { return static_cast<uint8_t>(address >> shift); };
  return {0x02, 0xc0, byte(24), byte(16), byte(8), byte(0)};
}

}  // namespace cordon::netplane
