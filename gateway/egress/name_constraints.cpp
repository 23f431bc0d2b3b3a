#include "gateway/egress/name_constraints.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/net/address.h"

namespace cordon::gateway {
namespace {

constexpr size_t kMaxConstraintBytes = 16 * kKiB;
constexpr const char* kUnconstrained = "critical,excluded;DNS:invalid";

// "a.b.example.org" with 2 labels is "example.org".
std::string_view LastLabels(std::string_view name, size_t labels) {
  for (size_t at = name.size(); at > 0; --at) {
    if (name[at - 1] == '.' && --labels == 0) return name.substr(at);
  }
  return name;
}

// A DNS constraint permits a name and all its subdomains.
std::string PermittedDomains(const std::set<std::string_view>& names, size_t labels) {
  std::set<std::string_view> domains;
  for (const std::string_view name : names) domains.insert(LastLabels(name, labels));
  std::string text;
  for (const std::string_view domain : domains) text.append(",permitted;DNS:").append(domain);
  return text;
}

}  // namespace

std::string NameConstraints(const std::vector<std::string>& host_patterns) {
  std::set<std::string_view> names;
  std::string addresses;
  size_t most_labels = 1;
  for (const std::string_view pattern :
       std::set<std::string_view>(host_patterns.begin(), host_patterns.end())) {
    if (pattern == "*") return kUnconstrained;
    if (Address::Parse(pattern)) {
      addresses +=
          fmt::format(",permitted;IP:{}/{}", pattern,
                      pattern.contains(':') ? "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff" : "255.255.255.255");
    } else {
      names.insert(pattern.substr(pattern.starts_with("*.") ? 2 : 0));
      most_labels = std::max<size_t>(most_labels, std::ranges::count(pattern, '.') + 1);
    }
  }
  // A type of name with no constraint is unrestricted, so an unused type gets one that matches nothing.
  if (names.empty()) names.insert("invalid");
  if (addresses.empty()) addresses = ",permitted;IP:0.0.0.0/255.255.255.255";
  if (addresses.size() > kMaxConstraintBytes) addresses.clear();

  for (size_t labels = most_labels; labels > 0; --labels) {
    const std::string domains = PermittedDomains(names, labels);
    if (domains.size() <= kMaxConstraintBytes) return fmt::format("critical{}{}", domains, addresses);
  }
  return kUnconstrained;
}

}  // namespace cordon::gateway
