#pragma once

#include <map>
#include <set>

#include "client/host/environment.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// The known toolchains on the caller's PATH, to be shown read-only at their own paths.
struct Toolchains {
  std::vector<Mount> mounts;
  std::vector<std::string> path;  // The caller's PATH, less what the sandbox will not have.
  std::map<std::string, std::string> env;
  std::set<std::string> names;  // Such as "nvm".

  static Toolchains Find(const Environment& environment, const Policy& policy);
};

// For the files in a toolchain's folder that may hold a registry's login.
std::vector<Cover> ToolchainCovers(const fs::path& folder);

// Adds a read-only mount at its own path, in place of any below it. Returns whether the sandbox then has the
// path.
bool ShowAtOwnPath(const fs::path& path, const Policy& policy, std::vector<Mount>& mounts);

}  // namespace cordon::client
