#pragma once

#include "common/http/async.h"
#include "gateway/core/journal.h"
#include "gateway/egress/door.h"

namespace cordon::gateway {

// Opens the policy's doors, and serves them until the launcher ends its side of the channel. Then it settles
// what is open and ends the process.
Task<> Serve(SupervisorLink& supervisor, CertificateAuthority for_providers);

}  // namespace cordon::gateway
