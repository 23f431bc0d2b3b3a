#pragma once

#include "common/net/route.h"
#include "common/net/url.h"

namespace cordon {

// The proxy that the caller's own programs go through.
struct ParentProxy {
  Origin origin;
  std::string login;  // "user:password", or empty.

  // Throws if it is not a proxy's URL.
  static ParentProxy Parse(std::string_view url);
  // Unset if the caller's programs would go straight there.
  static std::optional<ParentProxy> For(const Route& route, const Origin& destination);
};

}  // namespace cordon
