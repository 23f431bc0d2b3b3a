#pragma once

#include "common/sys/fd.h"

namespace cordon::init {

// Serves the supervisor's channel, and one more for each `cordon exec`, until the supervisor has gone.
void Serve(Fd supervisor);

}  // namespace cordon::init
