#pragma once

#include <vector>

#include "common/instance.h"

namespace cordon::cli {

// `cordon ps` and `cordon kill`.
void ListRuns(const Instance& instance, bool json);
void KillRuns(const Instance& instance, const std::vector<std::string>& runs, std::string_view signal);

}  // namespace cordon::cli
