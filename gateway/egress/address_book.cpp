#include "gateway/egress/address_book.h"

#include <algorithm>

namespace cordon::gateway {
namespace {

constexpr size_t kOwnAddresses = 126;  // .128 to .253
constexpr size_t kKeptForGrants = 16;

}  // namespace

AddressBook::AddressBook(Subnet subnet, const std::vector<AllowRule>& rules)
    : first_(subnet.Steered().first) {
  // These may be for protocols that name no host, so they must not find the addresses gone.
  for (const bool web_only : {false, true}) {
    for (const AllowRule& rule : rules) {
      const bool is_web =
          std::ranges::all_of(rule.ports, [](uint16_t port) { return port == 80 || port == 443; });
      if (is_web == web_only && !rule.host.contains('*')) AddressOf(rule.host, web_only);
    }
  }
}

Ipv4 AddressBook::AddressOf(const std::string& name, bool by_wildcard) {
  const auto index = static_cast<Ipv4>(std::ranges::find(names_, name) - names_.begin());
  if (index < names_.size()) return first_ + index;
  if (names_.size() + (by_wildcard ? kKeptForGrants : 0) >= kOwnAddresses) return first_ + kOwnAddresses;
  names_.push_back(name);
  return first_ + index;
}

std::string AddressBook::NameAt(Ipv4 address) const {
  return address - first_ < names_.size() ? names_[address - first_] : "";
}

}  // namespace cordon::gateway
