#pragma once

#include "client/host/environment.h"
#include "common/net/route.h"
#include "common/protocol/command.h"

namespace cordon::client {

// The caller's trust store and proxies, from their environment.
Route CallersRoute(const Environment& environment);

// Makes the programs inside trust what the caller does, and the run's own authority if it has one.
void InstallTrust(StartCommand& start, const Route& route, const std::string& authority);

}  // namespace cordon::client
