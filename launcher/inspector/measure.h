#pragma once

#include "launcher/shared/inspector_protocol.h"

namespace cordon::launcher {

Measured Measure(const MeasureChanges& request, const std::vector<Fd>& folders);

}  // namespace cordon::launcher
