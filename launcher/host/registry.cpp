#include "launcher/host/registry.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/host/daemon.h"
#include "launcher/host/cgroup.h"

namespace cordon::launcher {
namespace {

constexpr const char* kInfo = "info.json";
constexpr const char* kControl = "control.sock";
// Where this run makes them, as the next daemon might choose otherwise.
constexpr const char* kCgroups = "cgroups";

fs::path RunsFolder(const Instance& instance) { return instance.Runtime() / "runs"; }

// Held while folders are made or judged, so that one being made is never taken for dead.
Fd LockRegistry(const Instance& instance) {
  if (mkdir(RunsFolder(instance).c_str(), 0700) < 0 && errno != EEXIST)
    Check(-1, "make the registry of runs");
  return Lock(RunsFolder(instance));
}

bool IsLive(const fs::path& run) {
  const Fd folder(open(run.c_str(), O_RDONLY | O_CLOEXEC));
  return folder && IsLocked(*folder);
}

std::vector<RunInfo> ReadLiveRuns(const Instance& instance) {
  std::vector<RunInfo> runs;
  for (const fs::path& run : fs::directory_iterator(RunsFolder(instance))) {
    const Fd info(open((run / kInfo).c_str(), O_RDONLY | O_CLOEXEC));  // Gone if the run is ending.
    if (info && IsLive(run)) runs.push_back(std::get<RunInfo>(Decode(ReadAll(*info, kInfo))));
  }
  std::ranges::sort(runs, {}, &RunInfo::started_ms);
  return runs;
}

void ClearAway(const fs::path& run) {
  const std::string groups = fs::exists(run / kCgroups) ? ReadFile(run / kCgroups) : "";
  for (const std::string_view group : Split(groups, '\n')) {
    if (group.empty()) continue;
    Cgroup::Remove(group);
    Cgroup::Remove(fmt::format("{}-gateway", group));
  }
  fs::remove_all(run);
}

}  // namespace

Registration::Registration(const Context& context)
    : instance_(&context.instance),
      id_(RandomHex(4)),
      folder_(RunsFolder(context.instance) / std::to_string(getpid())) {
  const Fd registry = LockRegistry(context.instance);
  if (fs::exists(folder_)) ClearAway(folder_);
  MakeFolder(folder_, 0700);
  lock_ = Lock(folder_);
  listener_ = Listen(folder_ / kControl);
  const auto groups = Cgroup::Folders(context.cgroups, "cordon-" + id_);
  WriteFile(folder_ / kCgroups, Join({groups.rbegin(), groups.rend()}, "\n"));
}

Registration::~Registration() {
  BestEffort([this] { ClearAway(folder_); });
}

void Registration::Publish(const RunInfo& info, bool checks,
                           const std::function<void(const std::vector<RunInfo>&)>& admit) {
  const Fd registry = checks ? LockRegistry(*instance_) : Fd();
  if (checks) admit(ReadLiveRuns(*instance_));
  ReplaceFile(folder_ / kInfo, Encode(info));
}

void Registration::Withdraw() {
  fs::remove(folder_ / kInfo);
  listener_ = {};
}

std::vector<RunInfo> LiveRuns(const Instance& instance) { return ReadLiveRuns(instance); }

size_t CountSandboxes(const Instance& instance) {
  // Btrfs does not count folders so.
  const nlink_t links = StatusOf(*Open(RunsFolder(instance), O_PATH)).st_nlink;
  return links >= 2 ? links - 2 : std::distance(fs::directory_iterator(RunsFolder(instance)), {});
}

RunInfo FindLiveRun(const Instance& instance, const Caller& caller, const std::string& name) {
  auto runs = LiveRuns(instance);
  std::ranges::reverse(runs);
  for (const RunInfo& run : runs) {
    if (caller.Means(name, run.id, run.name, run.owner)) return run;
  }
  Fail("you have no live run called \"{}\"; `cordon ps --all` also lists those that have ended", name);
}

Channel ConnectToRun(const Instance& instance, const RunInfo& run) {
  return {Connect(RunsFolder(instance) / std::to_string(run.launcher) / kControl), "the run"};
}

void SweepDeadRuns(const Instance& instance) {
  const Fd registry = LockRegistry(instance);
  for (const fs::path& run : fs::directory_iterator(RunsFolder(instance))) {
    if (!IsLive(run)) BestEffort([&] { ClearAway(run); });
  }
}

}  // namespace cordon::launcher
