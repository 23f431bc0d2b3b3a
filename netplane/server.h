#pragma once

#include "common/host/daemon.h"

namespace cordon::netplane {

// Grants leases to launchers until told to stop, and takes each back when its launcher ends.
void Serve(Daemon& daemon);

}  // namespace cordon::netplane
