#pragma once

#include "common/protocol/messages.h"

namespace cordon::launcher {

// Adds an event from the gateway to the run's summary, which stays small however many come.
void Tally(const Message& event, RunEnded& summary);

}  // namespace cordon::launcher
