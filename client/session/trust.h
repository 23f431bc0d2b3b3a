#pragma once

#include "client/host/environment.h"
#include "common/net/route.h"
#include "common/policy/policy.h"
#include "common/protocol/command.h"

namespace cordon::client {

// The caller's trust store and proxies, from their environment.
Route CallersRoute(const Environment& environment);
// Adds the package managers' own CAs, for their registries alone. `files` is by the setting that names each.
void TrustRegistries(Route& route, const Policy& policy, const std::map<std::string, fs::path>& files);

// Makes the programs inside trust what the caller does, and the run's own authority if it has one.
void InstallTrust(StartCommand& start, const Route& route, const std::string& authority, bool has_image);

}  // namespace cordon::client
