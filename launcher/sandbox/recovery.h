#pragma once

#include <vector>

#include "launcher/host/caller.h"
#include "launcher/host/context.h"
#include "launcher/shared/inspector_protocol.h"

namespace cordon::launcher {

// What a crashed run's folder says of its trees.
UncapturedChanges ReadUncaptured(const fs::path& folder);

// Captures the changes that a crash left on the disk in a run's `folder`. `fds` came with FoldersOpened.
// This process enters a mount namespace of its own.
void RecoverChanges(const Context& context, const Caller& caller, const fs::path& folder,
                    const UncapturedChanges& run, std::vector<Fd> fds);

}  // namespace cordon::launcher
