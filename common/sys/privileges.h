#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include <vector>

namespace cordon {

using Capabilities = std::vector<int>;

// Makes these the thread's only permitted and effective capabilities.
void SetCapabilities(const Capabilities& kept);
// No program that the thread executes can gain any other. It needs CAP_SETPCAP.
void LimitBoundingSet(const Capabilities& kept);
// For a daemon: both of those, with whichever of `kept` it has.
void KeepOnlyCapabilities(const Capabilities& kept);
// Makes effective those of `wanted` that the thread is permitted.
void RaiseCapabilities(const Capabilities& wanted);

// Takes `id` as every uid and gid, with no other group.
void SwitchIds(uid_t id);
// For a child of root's that is about to execute a program. It switches ids, and can never gain a
// capability or dump core.
void BecomeUnprivileged(uid_t id);

}  // namespace cordon
