#pragma once

#include "common/policy/policy.h"
#include "launcher/supervisor/trace.h"

namespace cordon::launcher {

// The rule that an act sets off, the policy's or a built-in one, with a rule that kills before any other.
// Null if none does.
const AlarmRule* FindAlarm(const std::vector<AlarmRule>& rules, const Act& act);

}  // namespace cordon::launcher
