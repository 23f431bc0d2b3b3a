#pragma once

#include "common/fd.h"
#include "common/messages.h"

namespace cordon::init {

// Starts the command as a shell starts a job: in a process group of its own, in the terminal's foreground if
// there is one. If it cannot be run, it says why and exits with 126 or 127.
pid_t Start(const StartCommand& command, const std::vector<Fd>& pipes);

}  // namespace cordon::init
