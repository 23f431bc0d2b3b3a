#pragma once

#include "common/stored/changes.h"

namespace cordon::launcher {

// Makes the changes in the folder `top`. It follows no link.
void Restore(const std::vector<Change>& changes, int contents, int top);

}  // namespace cordon::launcher
