// Some requests need the caller's own credentials, network or files. So they go to the process that holds the
// run, and to no daemon.
#pragma once

#include "client/session/run.h"

namespace cordon::client {

// For the holder, before it tells anyone of the run. If the name is taken, no one is answered.
Fd ListenForOwner(const Run& run);
// Takes requests from its own user, one at a time, until it is cancelled.
Task<> ServeOwner(Run& run, Fd listener);

// Returns the variables that the run's programs lack.
Task<std::vector<std::string>> RequestWidening(Instance instance, std::string run, FlagValues flags);
Task<SnapshotNote> RequestSave(Instance instance, std::string run, SaveRequest request);
// Returns the run's id, once it has ended.
Task<std::string> RequestPause(Instance instance, std::string run);

}  // namespace cordon::client
