#pragma once

#include "common/protocol/messages.h"
#include "common/sys/files.h"

namespace cordon::launcher {

// A folder of the caller's, and the upper layer that an overlay has kept a run's writes to it in.
struct Layers {
  fs::path lower;
  fs::path upper;
  std::string prefix;  // Of its paths among the changes.
};

struct Captured {
  uint64_t files = 0;
  bool git = false;
};

// Works out what the run changed, and stores it in the run's folder if that is anything. The work grows with
// the changes, and not with the workspace.
//
// The lower layers must be mounted for the caller: through such a mount, root can read no more than they can.
Captured Capture(const std::vector<Layers>& trees, const Unsettled& run, const fs::path& folder);

}  // namespace cordon::launcher
