#pragma once

#include "launcher/host/context.h"

namespace cordon::launcher {

// Clears away what dead monitors left, and seals their records.
void Sweep(const Context& context);

// Each second, and when a byte arrives on `wake`, until that closes: sweeps, and ends the runs that are past
// their time limit or their user's ceilings. It may wait for other processes, so it has a process of its own.
void KeepHouse(const Context& context, Fd wake);

}  // namespace cordon::launcher
