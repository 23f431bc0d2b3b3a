#pragma once

#include "common/messages.h"

namespace cordon::init {

// Moves the run's folders into place.
void Place(const Furnish& furnish);

// Gives up every capability, and filters the system calls of all that is started from here on.
void Harden(const Furnish& furnish);

}  // namespace cordon::init
