#pragma once

#include "common/protocol/channel.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// Sandboxes that are booted ahead, each by a launcher of its own, and frozen until a run claims them.

// Boots one, waits for an order and carries it out. Ends if `fork_server` closes first. Writes to it once
// booted, and closes it on being claimed.
void StandBy(const Context& context, Fd fork_server);

// Gives a RunRequest, with its descriptors and the caller's socket, to one that stands by. Returns false if
// there is none.
bool HandOver(const Instance& instance, const Channel& cli, const RunRequest& request, std::vector<int> fds);

size_t CountStandingBy(const Instance& instance);

}  // namespace cordon::launcher
