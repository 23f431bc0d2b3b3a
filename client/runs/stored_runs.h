// What the launcher stores of each run, live or ended. A `run` is a name, an id or "last".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "common/base/json.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// The caller's, oldest first; for root, everyone's.
Task<std::vector<StoredRun>> ListStoredRuns(Instance instance);
Task<StoredRun> FindStoredRun(Instance instance, std::string run);

// A run's record or log. No descriptor if it has none.
Task<Fd> OpenStoredFile(Instance instance, std::string run, OpenStored::Part part);

// The latest of the caller's runs in the project that `folder` lies in, or else their latest. Null if none.
const StoredRun* LatestRun(const std::vector<StoredRun>& runs, const fs::path& folder);

// One that fails does not spare the rest. The caller's bases go with their last runs.
Task<std::vector<Failure>> RemoveRuns(Instance instance, std::vector<std::string> runs);

struct Pruned {
  uint64_t runs = 0;
  uint64_t spared = 0;
  std::vector<Failure> failures;
};

// Removes the caller's own ended runs that started before a time. Without `force`, it spares those with
// changes that have not been applied.
Task<Pruned> PruneRuns(Instance instance, int64_t before_ms, bool force);

}  // namespace cordon::client
