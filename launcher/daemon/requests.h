#pragma once

#include "launcher/host/context.h"

namespace cordon::launcher {

// Reads a caller's one request, and carries it out. Runs in a process forked for the purpose.
// `misses` is the warm pool's.
void AnswerCaller(const Context& context, Fd socket, int misses);

}  // namespace cordon::launcher
