#pragma once

#include <vector>

#include "common/base/json.h"

namespace cordon::client {

// `cordon policy suggest`: the run's own settings, with just the reach that its record shows it to have used
// or tried.
std::string SuggestPolicy(const std::vector<json::value>& record);

}  // namespace cordon::client
