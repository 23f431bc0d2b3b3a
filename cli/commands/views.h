#pragma once

#include "common/host/instance.h"

namespace cordon::cli {

// `cordon ps`, `inspect` and `top`.
void ListRuns(const Instance& instance, bool all, bool json);
void InspectRun(const Instance& instance, const std::string& run, bool json);
void PrintImages(bool json);
void ShowTop(const Instance& instance, bool json);

}  // namespace cordon::cli
