#pragma once

#include <string>
#include <vector>

#include "common/sys/fd.h"
#include "launcher/shared/inspector_protocol.h"

namespace cordon::launcher {

// A copy-on-write folder, as three open folders.
struct OverlayViews {
  Fd upper;   // What the run wrote.
  Fd merged;  // What the run saw at its end, but with nothing hidden.
  Fd lower;   // What the run saw at its start.
};

// Works out what the run changed, and writes the list and the contents. The work grows
// with the folders that the run wrote in, and not with the workspace.
Captured Capture(const UncapturedChanges& run, const std::vector<OverlayViews>& trees, int list,
                 int contents);

}  // namespace cordon::launcher
