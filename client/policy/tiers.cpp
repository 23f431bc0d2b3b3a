#include "client/policy/tiers.h"

#include <array>

#include "client/policy/lookup.h"

namespace cordon::client {

namespace {

struct Tier {
  std::string_view name;
};
constexpr auto kTiers = std::to_array<Tier>({{"untrusted"}, {"standard"}, {"trusted"}});

}  // namespace

std::vector<std::string> TierNames() { return NamesIn(kTiers); }

Policy TierPreset(std::string_view name) {
  Policy policy{.tier = std::string(FindNamed(kTiers, name, "tier").name)};
  if (policy.tier == "untrusted")
    policy.limits = {.memory = 512 * kMiB, .cpus = 0.5, .pids = 64, .timeout_ms = 30'000, .output = kMiB};
  if (policy.tier == "trusted") policy.allow.push_back({.host = "*", .origin = "--tier trusted"});
  return policy;
}

void RefuseWhatTheTierForbids(const Policy& policy) {
  if (policy.tier == "untrusted" && policy.root)
    Fail("the untrusted tier has no --root; use --tier standard");
  const bool has_network = !policy.llm.empty() || !policy.git.empty() || !policy.allow.empty() ||
                           !policy.direct.empty() || !policy.packages.empty() || !policy.publish.empty();
  if (policy.tier == "untrusted" &&
      (has_network || !policy.workspace.path.empty() || !policy.caches.empty())) {
    Fail(
        "the untrusted tier has no network and no workspace; show files with --mount, or use --tier "
        "standard");
  }
}

}  // namespace cordon::client
