#pragma once

#include "common/http/async.h"
#include "common/protocol/channel.h"

namespace cordon::gateway {

// Opens the policy's doors, and serves them until the launcher ends its side of the channel. Then it settles
// what is open and ends the process.
Task<> Serve(Channel& launcher);

}  // namespace cordon::gateway
