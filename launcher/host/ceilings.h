#pragma once

#include "common/protocol/messages.h"
#include "launcher/host/context.h"
#include "launcher/monitor/slot.h"

namespace cordon::launcher {

// Throws if the order would take its user past one of the administrator's ceilings, or repeats a live run's
// name.
void Admit(const Context& context, const Order& order, const std::vector<RunInfo>& live);

// Ends the largest run of each user whose runs together use more memory than the ceiling, and the newest of
// each whose runs and kept changes take more disk.
void EnforceCeilings(const Context& context, bool measures_disk);

}  // namespace cordon::launcher
