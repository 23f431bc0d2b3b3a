#pragma once

#include "common/protocol/init.h"

namespace cordon::init {

// Does all that can be done before the folders are known.
void Ready(bool shares_kernel);

// Moves folders into place. The last time, it gives up every capability, and confines all that is started
// after.
void Place(const Furnish& furnish);

// For a second init, which has nothing to place.
void Confine(const Furnish& furnish);

}  // namespace cordon::init
