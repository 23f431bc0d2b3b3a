#pragma once

#include "common/protocol/run.h"

namespace cordon::launcher {

// Each adds an event from the gateway to the run's summary, which stays small however many come.
void Tally(Refusal refusal, RunEnded& summary);
void Tally(const LlmCall& call, RunEnded& summary);
void Tally(const GitPush& push, RunEnded& summary);

}  // namespace cordon::launcher
