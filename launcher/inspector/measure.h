#pragma once

#include "launcher/shared/inspector_protocol.h"

namespace cordon::launcher {

Measured Measure(const MeasureChanges& request, int workspace);

}  // namespace cordon::launcher
