#pragma once

#include <optional>
#include <vector>

#include "common/protocol/launcher.h"
#include "launcher/host/caller.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// Throws if the run would repeat a live run's name, or take its user past a ceiling on what live runs hold.
void AdmitBesideLiveRuns(const Context& context, const Caller& caller, const RunRequest& request,
                         const std::vector<LiveRun>& live);

// Throws if the user's ceilings on records and disk leave no room for the run, after removing old records.
// Returns the disk that it may have, if that is less than its own limit.
std::optional<uint64_t> AdmitToStore(const Context& context, const Caller& caller, const RunRequest& request);

// Ends the largest run of each user whose runs together use more memory than the ceiling, and the newest of
// each whose runs and kept changes take more disk.
void EnforceCeilings(const Context& context, const std::vector<LiveRun>& live, bool measures_disk);

}  // namespace cordon::launcher
