#pragma once

#include "common/protocol/channel.h"

namespace cordon::init {

// Serves the launcher's channel, and one more for each `cordon exec`, until the launcher has gone.
void Serve(Channel launcher);

}  // namespace cordon::init
