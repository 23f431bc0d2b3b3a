// Taking a snapshot of a run's files, and moving one between hosts. These calls block.
#pragma once

#include "client/saved/snapshot_store.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// `run` may be live, and then goes on. Only a live one has scratch folders to save.
void TakeSnapshot(const Instance& instance, const Environment& environment, const StoredRun& run,
                  const std::string& name);

// Without a workspace's changes, which mean nothing away from their base.
void ExportSnapshot(const StoredSnapshot& snapshot, int stream);
// Stores the stream's files unread, apart from the note.
void ImportSnapshot(const Instance& instance, int stream, const std::string& name);

}  // namespace cordon::client
