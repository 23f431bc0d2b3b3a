#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

// One run's /24.
struct Subnet {
  static constexpr unsigned kPrefix = 24;

  Ipv4 first = 0;

  Ipv4Range Range() const { return {first, kPrefix}; }
  Ipv4 Gateway() const { return first + 1; }
  Ipv4 Sandbox() const { return first + 2; }
};

}  // namespace cordon
