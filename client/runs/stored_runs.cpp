#include "client/runs/stored_runs.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/launcher.h"
#include "client/workspace/project.h"

namespace cordon::client {

Task<std::vector<StoredRun>> ListStoredRuns(Instance instance) {
  const StoredQuery all;
  StoredRuns stored = co_await AskLauncher<StoredRuns>(instance, StartDaemons::kIfRoot, all);
  co_return std::move(stored.runs);
}

Task<StoredRun> FindStoredRun(Instance instance, std::string run) {
  if (run.empty()) Fail("the run's name is empty; give a name, an id or last");
  const StoredQuery query{run};
  const StoredRuns stored = co_await AskLauncher<StoredRuns>(instance, StartDaemons::kIfRoot, query);
  co_return stored.runs.at(0);
}

Task<Fd> OpenStoredFile(Instance instance, std::string run, OpenStored::Part part) {
  const OpenStored request{run, part};
  std::vector<Fd> fds;
  co_await AskLauncher<Ok>(instance, StartDaemons::kIfRoot, request, &fds);
  co_return fds.empty() ? Fd() : std::move(fds.front());
}

const StoredRun* LatestRun(const std::vector<StoredRun>& runs, const fs::path& folder) {
  const StoredRun* latest = nullptr;
  size_t nearest = 0;  // The length of its project's path.
  for (const StoredRun& run : runs) {
    const size_t length = IsWithin(folder, run.work.project) ? run.work.project.size() : 0;
    if (run.owner != geteuid() || length < nearest) continue;
    latest = &run;
    nearest = length;
  }
  return latest;
}

Task<std::vector<Failure>> RemoveRuns(Instance instance, std::vector<std::string> runs) {
  const RemoveStored request{std::move(runs)};
  Removed removed =
      co_await AskLauncher<Removed>(instance, StartDaemons::kIfRoot, request, nullptr, kCaptureLimit);
  co_await RunOffLoop([&] { SweepProjects(instance); });
  co_return std::move(removed.failures);
}

Task<Pruned> PruneRuns(Instance instance, int64_t before_ms, bool force) {
  const std::vector<StoredRun> stored = co_await ListStoredRuns(instance);
  Pruned pruned;
  std::vector<std::string> ids;
  for (const StoredRun& run : stored) {
    if (run.owner != geteuid() || run.started_ms > before_ms || run.is_live) continue;
    if (run.HoldsWork() && !force) {
      ++pruned.spared;
    } else {
      ids.push_back(run.id);
    }
  }
  pruned.failures = co_await RemoveRuns(instance, ids);
  pruned.runs = ids.size() - std::min(pruned.failures.size(), ids.size());
  co_return pruned;
}

}  // namespace cordon::client
