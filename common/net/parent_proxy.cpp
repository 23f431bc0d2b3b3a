#include "common/net/parent_proxy.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"

namespace cordon {
namespace {

// As curl reads NO_PROXY: names with their subdomains, addresses, ranges, and `*`. A port narrows an item.
bool IsExempt(std::string_view list, const Origin& destination) {
  const auto address = Address::Parse(destination.host);
  const std::string items = Replaced(Lowercase(list), " ", ",");
  return std::ranges::any_of(Split(items, ','), [&](std::string_view item) {
    if (const auto range = AddressRange::Parse(item)) return address && range->Contains(*address);
    if (item == "*") return true;
    item.remove_prefix(std::min(item.find_first_not_of("*."), item.size()));
    const auto named = Origin::Parse(item, destination.tls);
    if (!named || (item.contains(':') && !item.ends_with(']') && named->port != destination.port))
      return false;
    return destination.host == named->host || destination.host.ends_with("." + named->host);
  });
}

}  // namespace

ParentProxy ParentProxy::Parse(std::string_view url) {
  const UrlParts parts = UrlParts::Split(Trim(url), UrlParts::Syntax::kProxy);
  if (!parts.scheme.empty() && parts.scheme != "http")
    Fail("only an http:// proxy can be used; name one, or unset the variable");
  const auto origin = Origin::Parse(parts.authority, false);
  if (!origin) Fail("it is not a URL like http://proxy.example.com:3128");
  return {*origin, PercentDecoded(parts.login.value_or(""))};
}

std::optional<ParentProxy> ParentProxy::For(const Route& route, const Origin& destination) {
  const std::string& url = destination.tls ? route.https_proxy : route.http_proxy;
  if (url.empty() || destination.IsLoopback() || IsExempt(route.no_proxy, destination)) return std::nullopt;
  return Parse(url);
}

}  // namespace cordon
