#pragma once

#include "common/host/instance.h"

namespace cordon::cli {

// `cordon doctor`. Returns whether every check passed.
bool Doctor(const Instance& instance, bool json);

}  // namespace cordon::cli
