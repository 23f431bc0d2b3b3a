#pragma once

#include "server/sandboxes/sandboxes.h"

namespace cordon::server {

// The sandbox's changes to its workspace, as git's patch. Throws if it has no workspace, or the patch is
// huge.
Task<std::string> PatchOf(const Sandboxes& sandboxes, const Tenant& tenant, std::string run, size_t limit);

}  // namespace cordon::server
