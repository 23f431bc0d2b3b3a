#include "gateway/egress/address_book.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::gateway {
namespace {

constexpr size_t kOwnAddresses = 126;  // .128 to .253
constexpr size_t kKeptForGrants = 16;

}  // namespace

AddressBook::AddressBook(const std::vector<AllowRule>& rules, const std::vector<std::string>& door_hosts,
                         std::vector<std::string> remembered)
    : names_(std::move(remembered)) {
  if (names_.size() > kOwnAddresses || !std::ranges::all_of(names_, [](const std::string& name) {
        return IsMadeOf(name, ".-_:") && name == Lowercase(name);
      }))
    Fail(Code::kDamaged, "the names that the saved run had resolved are damaged");
  // These may be for protocols that name no host, so they must not find the addresses gone.
  for (const bool web_only : {false, true}) {
    for (const AllowRule& rule : rules) {
      const bool is_web =
          std::ranges::all_of(rule.ports, [](uint16_t port) { return port == 80 || port == 443; });
      if (is_web == web_only && !rule.host.contains('*')) AddressOf(rule.host, web_only);
    }
  }
  for (const std::string& host : door_hosts) AddressOf(host, true);
}

Ipv4 AddressBook::AddressOf(const std::string& name, bool may_share) {
  const auto index = static_cast<Ipv4>(std::ranges::find(names_, name) - names_.begin());
  if (index < names_.size()) return kStandIns.first + index;
  if (names_.size() + (may_share ? kKeptForGrants : 0) >= kOwnAddresses)
    return kStandIns.first + kOwnAddresses;
  names_.push_back(name);
  return kStandIns.first + index;
}

std::string AddressBook::NameAt(Ipv4 address) const {
  const Ipv4 index = address & ~kStandIns.Mask();
  return index < names_.size() ? names_[index] : "";
}

}  // namespace cordon::gateway
