#pragma once

#include "common/protocol/messages.h"

namespace cordon::cli {

// The caller's trust store and proxies, from their environment.
Route CallersRoute();

// Makes the programs inside trust what the caller does, and the run's own authority if it has one.
void FurnishTrust(StartCommand& start, const Route& route, const std::string& authority);

}  // namespace cordon::cli
