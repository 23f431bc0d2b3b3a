#pragma once

#include "client/session/exec.h"

namespace cordon::cli {

// Runs the command as this process's foreground job, and returns its exit status.
int ExecInRun(client::ExecOptions options);

}  // namespace cordon::cli
