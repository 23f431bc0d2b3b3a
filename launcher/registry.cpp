#include "launcher/registry.h"

#include <sys/file.h>

#include <algorithm>

#include "common/daemon.h"
#include "common/error.h"
#include "common/text.h"
#include "launcher/cgroup.h"

namespace cordon::launcher {
namespace {

constexpr const char* kInfo = "info.json";
constexpr const char* kControl = "control.sock";
constexpr const char* kCgroups =
    "cgroups";  // Where this run makes them, as the next daemon might choose otherwise.

fs::path RunsFolder(const Instance& instance) { return instance.Runtime() / "runs"; }

// Held while folders are made or judged, so that one being made is never taken for dead.
Fd LockRegistry(const Instance& instance) {
  if (mkdir(RunsFolder(instance).c_str(), 0700) < 0 && errno != EEXIST)
    Check(-1, "make the registry of runs");
  return Lock(RunsFolder(instance));
}

bool IsLive(const fs::path& run) {
  const Fd folder(open(run.c_str(), O_RDONLY | O_CLOEXEC));
  return folder && flock(*folder, LOCK_SH | LOCK_NB) < 0;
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

void RemoveCgroups(const fs::path& run) {
  if (!fs::exists(run / kCgroups)) return;
  const std::string prefixes = ReadFile(run / kCgroups);
  for (const fs::path prefix : Split(prefixes, '\n')) {
    std::error_code gone;
    for (const fs::path& group : fs::directory_iterator(prefix.parent_path(), gone)) {
      if (group.native().starts_with(prefix.native())) Cgroup::Remove(group);
    }
  }
}

}  // namespace

Registration::Registration(const Context& context, RunInfo info) : info_(std::move(info)) {
  const Fd registry = LockRegistry(context.instance);
  for (const RunInfo& other : ReadLiveRuns(context.instance)) {
    if (!info_.name.empty() && other.name == info_.name && other.owner == info_.owner) {
      Fail("a run named {0} is live; choose another name, or end it: cordon kill {0}", info_.name);
    }
  }
  while (folder_.empty() || !fs::create_directory(folder_)) {
    info_.id = RandomHex(4);
    folder_ = RunsFolder(context.instance) / info_.id;
  }
  lock_ = Lock(folder_);
  listener_ = Listen(folder_ / kControl);
  const auto prefixes = Cgroup::Folders(context.cgroups, "cordon-" + info_.id);
  WriteFile(folder_ / kCgroups, Join({prefixes.begin(), prefixes.end()}, "\n"));
  Save();
}

Registration::~Registration() {
  BestEffort([this] { fs::remove_all(folder_); });
}

void Registration::SetAddress(std::string address) {
  info_.address = std::move(address);
  Save();
}

void Registration::Save() const {
  WriteFile(folder_ / "info.new", Encode(info_));
  fs::rename(folder_ / "info.new", folder_ / kInfo);
}

std::vector<RunInfo> LiveRuns(const Instance& instance) {
  const Fd registry = LockRegistry(instance);
  return ReadLiveRuns(instance);
}

Fd ConnectToRun(const Instance& instance, const std::string& id) {
  return Connect(RunsFolder(instance) / id / kControl);
}

void SweepDeadRuns(const Instance& instance) {
  const Fd registry = LockRegistry(instance);
  for (const fs::path& run : fs::directory_iterator(RunsFolder(instance))) {
    if (IsLive(run)) continue;
    BestEffort([&] {
      RemoveCgroups(run);
      fs::remove_all(run);
    });
  }
}

}  // namespace cordon::launcher
