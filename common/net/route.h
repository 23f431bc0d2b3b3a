#pragma once

#include <string>
#include <vector>

#include "common/base/describe.h"

namespace cordon {

// How the caller's own programs reach the outside.
struct Route {
  std::string trusted_certificates;  // PEM. Empty: the host's store.
  std::string https_proxy;           // A URL, which may hold a password.
  std::string http_proxy;
  std::string no_proxy;
  // The package registries, if they have CAs of their own, and all that is trusted for those hosts alone.
  std::vector<std::string> registries;
  std::string registry_certificates;
};
CORDON_FIELDS(Route, trusted_certificates, https_proxy, http_proxy, no_proxy, registries,
              registry_certificates)

}  // namespace cordon
