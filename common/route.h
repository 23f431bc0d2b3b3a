#pragma once

#include <string>

#include "common/describe.h"

namespace cordon {

// How the caller's own programs reach the outside.
struct Route {
  std::string trusted_certificates;  // PEM. Empty: the host's store.
};
CORDON_FIELDS(Route, trusted_certificates)

}  // namespace cordon
