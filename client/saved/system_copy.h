// Passing a --root system between the folders of saved runs and snapshots. These calls block.
#pragma once

#include "common/host/instance.h"

namespace cordon::client {

// Copies its files unread, and shares its base. It may be a live run's.
void CopySystem(const fs::path& from, const fs::path& to);
// The same, but a large system gets a new base, with as many of its files as that can hold. Saved memory
// knows the old base, so this is only for a snapshot without it. It writes no more than `limit` to the base.
void RebaseSystem(const Instance& instance, const fs::path& from, const fs::path& to, uint64_t limit);
// Makes a system base from the archive of one, which may be a stranger's.
void ImportSystemBase(const Instance& instance, int archive, const fs::path& holder);

}  // namespace cordon::client
