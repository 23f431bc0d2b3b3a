#pragma once

#include "common/net/ipv4.h"

namespace cordon::netplane {

// The kernel goes on tracking a run's direct connections after it has ended, and would hand their replies to
// the next run at that address.
void ForgetConnectionsFrom(Ipv4 address);

}  // namespace cordon::netplane
