#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/describe.h"

namespace cordon {

// In host byte order.
using Ipv4 = uint32_t;

std::string FormatIpv4(Ipv4 address);

struct Ipv4Range {
  Ipv4 first = 0;
  unsigned prefix = 0;

  // "10.42.0.0/16", or one address.
  static Ipv4Range Parse(std::string_view text);

  Ipv4 Mask() const { return prefix == 0 ? 0 : ~0U << (32 - prefix); }
  bool Contains(Ipv4 address) const { return (address & Mask()) == first; }
  bool Overlaps(const Ipv4Range& other) const { return Contains(other.first) || other.Contains(first); }
  std::string ToString() const;
};

CORDON_FIELDS(Ipv4Range, first, prefix)

// What is left of `range` without `holes`.
std::vector<Ipv4Range> Subtract(const Ipv4Range& range, const std::vector<Ipv4Range>& holes);

// One run's /24.
struct Subnet {
  static constexpr unsigned kPrefix = 24;

  Ipv4 first = 0;

  Ipv4Range Range() const { return {first, kPrefix}; }
  Ipv4 Gateway() const { return first + 1; }
  Ipv4 Sandbox() const { return first + 2; }
  // Connections to these end at the gateway.
  Ipv4Range Steered() const { return {first + 128, kPrefix + 1}; }
};

// The addresses that stand for names, 11.99.0.128/25. They look public, since programs refuse to fetch from
// private ones, and are the same in every run. The eBPF filter maps them to the run's steered addresses, so
// they are never routed.
inline constexpr Ipv4Range kStandIns{0x0b63'0080, Subnet::kPrefix + 1};

}  // namespace cordon
