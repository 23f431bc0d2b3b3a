#pragma once

#include <string>

#include "common/net/ipv4.h"
#include "common/net/url.h"
#include "common/policy/policy.h"
#include "common/sys/files.h"

namespace cordon {

// What one user's runs may take together. Root has no ceilings.
struct Ceilings {
  uint64_t runs = 32;
  std::optional<uint64_t> memory;  // In use. Unset: three quarters of the host's.
  // In use, kept changes included. Unset: half of the state folder's file system.
  std::optional<uint64_t> disk;
  uint64_t records = 1000;
  std::optional<uint64_t> pids;  // The sum of their live runs' limits.

  uint64_t Pids() const { return pids.value_or(1024 * runs); }
};

// The administrator's settings.
struct Config {
  Ipv4Range pool = Ipv4Range::Parse("10.42.0.0/16");
  // For a host that routes all of `pool`, in order of preference. Empty if the administrator has set a pool.
  std::vector<Ipv4Range> fallback_pools = {Ipv4Range::Parse("172.29.0.0/16"),
                                           Ipv4Range::Parse("198.19.0.0/16")};
  std::string runsc;              // Empty: look in the system's folders.
  std::vector<Ipv4Range> direct;  // What direct rules may name.
  std::vector<DenyRule> deny;     // Ranges that no run reaches, and that the pool avoids.
  std::vector<std::string> runtimes = {"gvisor"};
  uint64_t warm = 2;  // Default sandboxes that are always booted ahead.
  std::optional<uint64_t> warm_max;
  std::optional<uint64_t> park_above;  // Live runs. Unset: eight for each processor.
  std::optional<Origin> metrics;       // Where to listen for scrapes.
  Ceilings ceilings;

  // The most that are booted ahead, of all kinds.
  uint64_t WarmMax() const;

  // A missing file means the defaults.
  static Config Load(const fs::path& path);
};

}  // namespace cordon
