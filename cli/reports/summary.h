#pragma once

#include <string>
#include <vector>

#include "common/policy/policy.h"
#include "common/protocol/run.h"

namespace cordon::cli {

// What the user should know about how a run ended, a line each. An uneventful run with no door has none.
std::vector<std::string> SummaryLines(const RunEnded& ended, const Policy& policy, bool detached);

}  // namespace cordon::cli
