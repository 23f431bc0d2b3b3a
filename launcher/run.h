#pragma once

#include "common/channel.h"
#include "launcher/caller.h"
#include "launcher/context.h"

namespace cordon::launcher {

// The life of one run: sets it up, watches over it, and tells the CLI how it ended. Whatever fails or goes
// away, the CLI included, ends the run.
void Launch(const Context& context, const Caller& caller, Channel& cli, const RunRequest& request,
            std::vector<Fd> fds);

Channel ConnectToNetplane(const Instance& instance);

}  // namespace cordon::launcher
