#include "client/session/stored_runs.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/launcher.h"

namespace cordon::client {
namespace {

void PostFolders(LauncherChannel& launcher, const FoldersNeeded& needed) {
  std::vector<Fd> folders;
  folders.push_back(Open("/proc/self/ns/mnt", O_RDONLY));
  for (const auto& path : {needed.workspace, needed.git_dir}) {
    if (!path.empty()) folders.push_back(OpenOrigin(path, O_RDONLY));
  }
  launcher.Post(FoldersOpened{}, Borrow(folders));
}

}  // namespace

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

Task<KeptChanges> OpenChanges(Instance instance, Environment environment, std::string run,
                              std::vector<std::string> paths) {
  LauncherChannel launcher = co_await ConnectToLauncher(instance, StartDaemons::kIfRoot);
  launcher.Post(OpenStored{run, OpenStored::Part::kChanges});
  auto answer = co_await ReceiveFromLauncher(launcher);
  if (const auto* needed = answer ? answer->As<FoldersNeeded>() : nullptr) {
    PostFolders(launcher, *needed);
    answer = co_await ReceiveFromLauncher(launcher, kCaptureLimit);
  }
  std::vector<Fd> files;
  launcher.Unwrap<Ok>(std::move(answer), &files);
  co_return co_await OffLoop([&] { return KeptChanges(environment, std::move(files), paths); });
}

Task<std::vector<Failure>> RemoveRuns(Instance instance, std::vector<std::string> runs) {
  const RemoveStored request{std::move(runs)};
  Removed removed =
      co_await AskLauncher<Removed>(instance, StartDaemons::kIfRoot, request, nullptr, kCaptureLimit);
  co_return std::move(removed.failures);
}

Task<Pruned> PruneRuns(Instance instance, int64_t before_ms) {
  const std::vector<StoredRun> stored = co_await ListStoredRuns(instance);
  Pruned pruned;
  std::vector<std::string> ids;
  for (const StoredRun& run : stored) {
    if (run.owner != geteuid() || run.started_ms > before_ms || run.is_live) continue;
    ids.push_back(run.id);
    pruned.with_changes += run.has_changes ? 1 : 0;
  }
  if (!ids.empty()) pruned.failures = co_await RemoveRuns(instance, ids);
  pruned.runs = ids.size() - std::min(pruned.failures.size(), ids.size());
  co_return pruned;
}

}  // namespace cordon::client
