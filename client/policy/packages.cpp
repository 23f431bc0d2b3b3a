#include "client/policy/packages.h"

#include <algorithm>
#include <array>

#include "client/packages/managers.h"
#include "client/policy/lookup.h"

namespace cordon::client {
namespace {

struct PackageManager {
  std::string_view name;
  void (*set_up)(Registries&);
};

// In the order that they are set up: a later one may refine what an earlier one wrote.
constexpr auto kManagers = std::to_array<PackageManager>({{"npm", SetUpNpm},
                                                          {"pnpm", SetUpPnpm},
                                                          {"yarn", SetUpYarn},
                                                          {"bun", SetUpBun},
                                                          {"pip", SetUpPip},
                                                          {"uv", SetUpUv},
                                                          {"conda", SetUpConda},
                                                          {"cargo", SetUpCargo},
                                                          {"go", SetUpGo},
                                                          {"maven", SetUpMaven},
                                                          {"gem", SetUpGem},
                                                          {"apt", SetUpApt}});

}  // namespace

void AddPackages(Policy& policy, std::string_view names) {
  for (const auto given : Split(names, ',')) {
    const std::string_view name = FindNamed(kManagers, given, "package manager").name;
    if (std::ranges::count(policy.packages, name) == 0) policy.packages.emplace_back(name);
  }
}

PackageSettings AllowRegistries(const Environment& environment, Policy& policy, const fs::path& image) {
  Registries registries(environment, policy, image);
  for (const auto& [name, set_up] : kManagers) {
    try {
      if (std::ranges::count(policy.packages, name) > 0) set_up(registries);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("--packages {}: {}", name, error.what()), error.facts());
    }
  }
  return std::move(registries.settings);
}

}  // namespace cordon::client
