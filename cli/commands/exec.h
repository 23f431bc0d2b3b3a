#pragma once

#include "client/runs/exec.h"

namespace cordon::cli {

// Runs the command as this process's foreground job, and returns its exit status.
int ExecInRun(client::ExecOptions options);

}  // namespace cordon::cli
