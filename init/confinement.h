#pragma once

#include <vector>

#include "common/protocol/init.h"

namespace cordon::init {

// Takes the agent's ids, and keeps only its capabilities and the right to mount. It needs no knowledge of the
// folders.
void BecomeAgent(GuestConfinement confinement);
void BindFolders(const std::vector<Placement>& placements, GuestConfinement confinement);
// After the last folder: hides where they came from, gives up every capability, and confines all that is
// started from now on.
void DropPrivileges(GuestConfinement confinement);
// For a second init, which starts with no privilege and has nothing to mount.
void Confine(GuestConfinement confinement);

}  // namespace cordon::init
