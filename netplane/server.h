#pragma once

#include "common/host/daemon.h"

namespace cordon::netplane {

// Grants leases to monitors until told to stop, and takes each back when its monitor ends.
void Serve(Daemon& daemon);

}  // namespace cordon::netplane
