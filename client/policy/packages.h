#pragma once

#include "client/packages/registries.h"

namespace cordon::client {

// Takes a list such as "npm,pip".
void AddPackages(Policy& policy, std::string_view names);

// Adds a read-only rule for each registry that the caller's own configuration names, with its credential as a
// secret. `image` is the root of the run's image, if it has one.
PackageSettings AllowRegistries(const Environment& environment, Policy& policy, const fs::path& image = {});

}  // namespace cordon::client
