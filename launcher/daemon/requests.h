#pragma once

#include "launcher/host/context.h"

namespace cordon::launcher {

// Reads a caller's one request, and carries it out. Runs in a process forked for the purpose.
void AnswerCaller(const Context& context, Fd socket);

}  // namespace cordon::launcher
