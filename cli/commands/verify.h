#pragma once

#include "common/host/instance.h"

namespace cordon::cli {

// `cordon verify`: tries each promise from inside sandboxes of its own. Returns whether all held.
bool Verify(const Instance& instance, bool json);

}  // namespace cordon::cli
