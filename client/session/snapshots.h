// Taking a snapshot of a run, and moving one between hosts. These calls block.
#pragma once

#include "client/saved/snapshot_store.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

enum class Saving : uint8_t { kFiles, kMemory };

// Fills the draft, and returns its note. `run` may be live, and then goes on. Only a live or paused one has
// scratch folders and memory to save. With `for_forks`, runs that start from the draft have its recipe and
// budgets.
SnapshotNote SaveRun(const Instance& instance, const Environment& environment, const StoredRun& run,
                     Saving saving, const SnapshotDraft& draft, bool for_forks = false);

// If the run is paused, removes its memory, home and system. Its record and its changes stay.
void DiscardPaused(const Instance& instance, const std::string& id);

// Without a workspace's changes, which mean nothing away from their base, and without memory that has the
// host's folders mounted. Returns the note that it wrote.
SnapshotNote ExportSnapshot(const Instance& instance, const StoredSnapshot& snapshot, int stream);

enum class ExportedBy : uint8_t { kAnyone, kOwnCluster };

// Stores the stream's files unread, apart from the note and the system's base.
void ImportSnapshot(const Instance& instance, int stream, const std::string& name, ExportedBy exporter);

}  // namespace cordon::client
