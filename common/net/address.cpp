#include "common/net/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "common/base/text.h"

namespace cordon {
namespace {

bool IsInAny(const Address& address, std::string_view ranges) {
  return std::ranges::any_of(Split(ranges, ' '), [&](std::string_view range) {
    return AddressRange::Parse(range)->Contains(address);
  });
}

Ipv4 Ipv4At(const Address& address, size_t offset) {
  Ipv4 network_order = 0;
  std::memcpy(&network_order, &address.bytes.at(offset), sizeof network_order);
  return ntohl(network_order);
}

}  // namespace

Address Address::Of(Ipv4 address) {
  const auto byte = [&](int shift) { return static_cast<uint8_t>(address >> shift); };
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, byte(24), byte(16), byte(8), byte(0)}};
}

std::optional<Address> Address::Parse(std::string_view text) {
  if (!IsMadeOf(text, ".:")) return std::nullopt;
  const std::string terminated(text);
  if (in_addr short_form{}; inet_aton(terminated.c_str(), &short_form) == 1)
    return Of(ntohl(short_form.s_addr));
  Address address;
  if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

std::optional<Ipv4> Address::AsIpv4() const {
  if (Of(Ipv4At(*this, 12)) != *this) return std::nullopt;
  return Ipv4At(*this, 12);
}

Address Address::Unwrapped() const {
  if (AsIpv4() || IsInAny(*this, "::/127")) return *this;
  if (IsInAny(*this, "::/96 ::ffff:0:0:0/96 64:ff9b::/96 64:ff9b:1::/48")) return Of(Ipv4At(*this, 12));
  if (IsInAny(*this, "2002::/16")) return Of(Ipv4At(*this, 2));
  if (IsInAny(*this, "2001::/32")) return Of(~Ipv4At(*this, 12));  // Teredo.
  return *this;
}

std::string Address::ToString() const {
  if (const auto short_form = AsIpv4()) return FormatIpv4(*short_form);
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

std::optional<AddressRange> AddressRange::Parse(std::string_view text) {
  const size_t slash = std::min(text.find('/'), text.size());
  const auto first = Address::Parse(text.substr(0, slash));
  if (!first) return std::nullopt;
  if (slash == text.size()) return AddressRange{*first};
  uint8_t length = 0;
  const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), length);
  const unsigned prefix = length + (text.contains(':') ? 0U : 96U);
  if (error != std::errc{} || end != text.end() || prefix > 128) return std::nullopt;
  return AddressRange{*first, prefix};
}

bool AddressRange::Contains(const Address& address) const {
  for (unsigned bit = 0; bit < prefix; ++bit) {
    if (((first.bytes.at(bit / 8) ^ address.bytes.at(bit / 8)) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

Scope ScopeOf(const Address& address) {
  const Address inner = address.Unwrapped();
  if (IsInAny(inner, kForbiddenIpv4) || IsInAny(inner, "fe80::/10 fd00:ec2::/32 fd20:ce::254 :: ff00::/8"))
    return Scope::kForbidden;
  const bool is_private =
      IsInAny(inner,
              "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 "
              "198.18.0.0/15 ::1 fc00::/7 fec0::/10");
  return is_private ? Scope::kPrivate : Scope::kPublic;
}

}  // namespace cordon
