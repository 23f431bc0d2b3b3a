#pragma once

#include <string>

namespace cordon::launcher {

// The --pod-init-config that has gVisor report programs, opens and watched calls to the socket at `endpoint`.
std::string TraceConfig(const std::string& endpoint);

}  // namespace cordon::launcher
