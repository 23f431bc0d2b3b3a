#pragma once

#include "client/host/environment.h"

namespace cordon::client {

// A small commented policy for a project, from its remote and its lock files.
std::string StarterPolicy(const Environment& environment, const fs::path& project);

}  // namespace cordon::client
