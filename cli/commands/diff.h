#pragma once

#include "cli/tty/output.h"
#include "client/workspace/kept_changes.h"

namespace cordon::cli {

enum class DiffForm : uint8_t { kPatch, kStat, kJson };

// `cordon diff`: the run's files against the workspace as it is now.
void PrintDiff(KeptChanges kept, DiffForm form);

}  // namespace cordon::cli
