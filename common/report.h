#pragma once

#include "common/json.h"
#include "common/messages.h"

namespace cordon {

// How a run ended, as --report, `wait --json` and the record have it.
json::object ReportOf(const RunEnded& ended);

uint64_t CountRefusals(const RunEnded& ended);

}  // namespace cordon
