#pragma once

#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/protocol/launcher.h"

namespace cordon::cli {

// The run that a command for kept changes is about. If the first of `words` names one, it is taken off.
// Otherwise, and for `last`, it is the latest run of the project that we stand in, or else the caller's
// latest.
StoredRun ChooseRun(std::vector<std::string>& words);

// For root and another user's run: this process becomes that user for good, since their folder and their
// git's configuration are theirs to choose. Returns the environment to work in.
client::Environment BecomeOwner(const StoredRun& run);

}  // namespace cordon::cli
