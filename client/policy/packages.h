#pragma once

#include "client/host/environment.h"
#include "common/policy/policy.h"

namespace cordon::client {

// The origin of the rules that AllowRegistries adds.
inline constexpr const char* kPackagesOrigin = "--packages";

// Takes a list such as "npm,pip".
void AddPackages(Policy& policy, std::string_view names);

// What points the package managers inside at the caller's registries. ${NAME} stands for a placeholder.
struct PackageSettings {
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> home_files;
};

// Adds a read-only rule for each registry that the caller's own configuration names, with its credential as a
// secret. A project's configuration is not read: an agent could have written it.
PackageSettings AllowRegistries(const Environment& environment, Policy& policy);

}  // namespace cordon::client
