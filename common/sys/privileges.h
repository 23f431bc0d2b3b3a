#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include <initializer_list>

namespace cordon {

using Capabilities = std::initializer_list<int>;

// Makes these the thread's only permitted and effective capabilities.
void SetCapabilities(Capabilities kept);
// No program that the thread executes can gain any other. It needs CAP_SETPCAP.
void LimitBoundingSet(Capabilities kept);
// For a daemon: both of those, with whichever of `kept` it has.
void KeepOnlyCapabilities(Capabilities kept);

// Takes `id` as every uid and gid, with no other group.
void SwitchIds(uid_t id);
// For a child of root's that is about to execute a program. It switches ids, and can never gain a
// capability or dump core.
void BecomeUnprivileged(uid_t id);

}  // namespace cordon
