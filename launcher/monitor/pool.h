// Warm sandboxes: each is booted ahead by a monitor of its own, and frozen until a run claims it.
#pragma once

#include "launcher/host/context.h"
#include "launcher/monitor/submission.h"

namespace cordon::launcher {

// Boots a sandbox, freezes it, waits for a request and carries it out. Ends if `fork_server` closes first.
// Writes to it once booted, and closes it on being claimed.
void StandBy(const Context& context, const Blueprint& blueprint, Fd fork_server);

// Gives the request, with the caller's socket, to a monitor that stands by with a sandbox of that kind.
// Returns false if there is none.
bool HandOver(const Instance& instance, const std::string& kind, const Submission& submission);
// Before a cold start: if subnets are short, ends a warm sandbox, so that the pool keeps no run from
// starting.
void FreeSubnetIfShort(const Context& context);

size_t CountStandingBy(const Instance& instance);
// A monitor that was killed has left its name.
void ForgetDeadStandbys(const Instance& instance);
// For a new daemon: those of the last one have ended.
void ForgetStandbys(const Instance& instance);

}  // namespace cordon::launcher
