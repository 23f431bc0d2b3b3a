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
  // The addresses that stand for names. Connections to them end at the gateway.
  Ipv4Range Steered() const { return {first + 128, kPrefix + 1}; }
};

}  // namespace cordon
