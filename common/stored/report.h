#pragma once

#include "common/base/json.h"
#include "common/protocol/run.h"

namespace cordon {

// How a run ended, as --report, `wait --json` and the record have it.
json::object ReportOf(const RunEnded& ended);

uint64_t CountRefusals(const RunEnded& ended);

}  // namespace cordon
