#pragma once

#include <array>
#include <optional>

#include "common/net/ipv4.h"

namespace cordon {

// An address of either family. IPv4 is held as ::ffff:a.b.c.d.
struct Address {
  std::array<uint8_t, 16> bytes{};

  static Address Of(Ipv4 address);
  // Takes every spelling that a resolver would, such as 0x7f.1.
  static std::optional<Address> Parse(std::string_view text);

  std::optional<Ipv4> AsIpv4() const;
  // The IPv4 address that a packet for this one ends at, if NAT64, 6to4 or the like would take it to one.
  Address Unwrapped() const;
  std::string ToString() const;
  bool operator==(const Address&) const = default;
};

struct AddressRange {
  Address first;
  unsigned prefix = 128;

  static AddressRange Of(const Ipv4Range& range) { return {Address::Of(range.first), 96 + range.prefix}; }
  // One address, or one with a prefix length.
  static std::optional<AddressRange> Parse(std::string_view text);
  bool Contains(const Address& address) const;
};

// Link-local and the clouds' other metadata addresses, then those that are no single host's.
inline constexpr std::string_view kForbiddenIpv4 =
    "169.254.0.0/16 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0/8 224.0.0.0/3";

// Whether an address is on the internet, on a private network, or never allowed.
enum class Scope : uint8_t { kPublic, kPrivate, kForbidden };

// Knows nothing of the host's own addresses, or of the pool.
Scope ScopeOf(const Address& address);

}  // namespace cordon
