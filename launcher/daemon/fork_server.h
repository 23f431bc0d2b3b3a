#pragma once

#include "common/host/daemon.h"

namespace cordon::launcher {

// Forks a process for each connection before reading a byte of it, so that no caller can stall or crash the
// rest.
void Serve(Daemon& daemon);

}  // namespace cordon::launcher
