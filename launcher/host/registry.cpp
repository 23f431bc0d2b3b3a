#include "launcher/host/registry.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "common/base/text.h"
#include "common/sys/process.h"
#include "common/sys/unix_socket.h"
#include "launcher/host/cgroup.h"

namespace cordon::launcher {
namespace {

constexpr const char* kRun = "run.json";
// What release 0.1 called it. Its runs read every file of this name, and could not read a later version.
constexpr const char* kVersion1Run = "info.json";
constexpr const char* kControl = "control.sock";
// Where this run makes them, as the next daemon might choose otherwise.
constexpr const char* kCgroups = "cgroups";

constexpr std::chrono::seconds kStopLimit{2};
// A hundred monitors that start at once take turns at the lock, on a host that they also overload.
constexpr std::chrono::minutes kRegistryLimit{1};

fs::path FolderOf(const Instance& instance, pid_t monitor) {
  return instance.Registry() / std::to_string(monitor);
}

// A link to each run's folder, named as its cgroup is, so that finding one by its id does not read them all.
fs::path IndexOf(const Instance& instance) { return instance.Runtime() / "ids"; }
std::string CgroupName(const std::string& id) { return "cordon-" + id; }

// Held while folders are made or judged, so that one being made is never taken for dead.
Fd LockRegistry(const Instance& instance) {
  Fd registry = Open(instance.Registry(), O_RDONLY);
  if (!TryLock(*registry, LOCK_EX, After(kRegistryLimit))) {
    throw Error(Code::kNoAnswer, "another run's monitor has held the list of runs for too long",
                {{"part", "the launcher"}});
  }
  return registry;
}

bool IsLive(const fs::path& folder) {
  const Fd opened(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  return opened && IsLocked(*opened);
}

// Unset for a sandbox that is booted ahead, or whose run is ending.
std::optional<LiveRun> ReadRun(const fs::path& folder) {
  for (const char* name : {kRun, kVersion1Run}) {
    const Fd file(open((folder / name).c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) continue;
    if (!IsLive(folder)) break;
    const Document document = Document::Parse(ReadAll(*file, name));
    auto run = document.As<LiveRun>();
    run.framing = document.framing;
    return run;
  }
  return std::nullopt;
}

std::vector<fs::path> CgroupsOf(const fs::path& folder) {
  const Fd file(open((folder / kCgroups).c_str(), O_RDONLY | O_CLOEXEC));
  const std::string list = file ? ReadAll(*file, kCgroups) : "";
  std::vector<fs::path> groups;
  for (const std::string_view group : Split(list, '\n')) {
    if (!group.empty()) groups.insert(groups.end(), {group, fmt::format("{}-gateway", group)});
  }
  return groups;
}

void ClearAway(const Instance& instance, const fs::path& folder) {
  const std::vector<fs::path> groups = CgroupsOf(folder);
  std::ranges::for_each(groups, Cgroup::Remove);
  if (!groups.empty()) fs::remove(IndexOf(instance) / groups.front().filename());
  fs::remove_all(folder);
}

bool IsListed(const fs::path& folder, const LiveRun& run) {
  const auto listed = ReadRun(folder);
  return listed && listed->id == run.id;
}

void KillSandboxOf(const fs::path& folder) {
  for (const fs::path& group : CgroupsOf(folder)) {
    const Fd kill(open((group / "cgroup.kill").c_str(), O_WRONLY | O_CLOEXEC));
    // The write fails if the group has just been removed.
    if (kill && !group.native().ends_with("-gateway")) std::ignore = write(*kill, "1", 1);
  }
}

// A run that has been asked to stop. Its monitor takes it off the list once the sandbox is dead.
struct Stopping {
  const LiveRun* run;
  fs::path folder;
  Fd monitor;
  LauncherChannel channel;

  // The answer only saves polling: the run's owner can keep the socket from taking the request at all.
  bool AwaitWithdrawal(Clock::time_point deadline) const {
    if (channel.fd() >= 0) AwaitReadable(channel.fd(), deadline);
    while (IsListed(folder, *run)) {
      if (Clock::now() >= deadline) return false;
      Poll({}, After(std::chrono::milliseconds(5)));
    }
    return true;
  }
};

}  // namespace

Registration::Registration(const Context& context)
    : instance_(&context.instance), id_(RandomHex(4)), folder_(FolderOf(context.instance, getpid())) {
  {
    const Fd registry = LockRegistry(context.instance);
    if (fs::exists(folder_)) ClearAway(context.instance, folder_);  // An earlier holder of this pid crashed.
    MakeFolder(folder_, 0711);
    lock_ = Lock(folder_);
  }
  control_listener_ = Listen(folder_ / kControl);
  kill_listener_ = Listen(Instance::KillSocket(folder_));
  const auto groups = Cgroup::Folders(context.cgroups, CgroupName(id_));
  WriteFile(folder_ / kCgroups, Join({groups.rbegin(), groups.rend()}, "\n"), 0600);
  fs::create_directory(IndexOf(context.instance));
  fs::create_symlink(folder_.lexically_relative(IndexOf(context.instance)),
                     IndexOf(context.instance) / CgroupName(id_));
}

Registration::~Registration() {
  BestEffort([this] { ClearAway(*instance_, folder_); });
}

void Registration::Publish(const LiveRun& run,
                           const std::function<void(const std::vector<LiveRun>&)>& admit) {
  const Fd registry = admit ? LockRegistry(*instance_) : Fd();
  if (admit) admit(LiveRuns(*instance_));
  if (run.owner != 0)
    Check(chown(Instance::KillSocket(folder_).c_str(), run.owner, 0), "hand over the run's socket");
  ReplaceFile(folder_ / kRun, Serialized(run));
}

void Registration::Withdraw() { fs::remove(folder_ / kRun); }

std::vector<LiveRun> LiveRuns(const Instance& instance) {
  std::vector<LiveRun> runs;
  for (const fs::path& folder : fs::directory_iterator(instance.Registry())) {
    // One that a later release wrote must not hide the rest.
    BestEffort([&] {
      if (auto run = ReadRun(folder)) runs.push_back(std::move(*run));
    });
  }
  std::ranges::sort(runs, {}, &LiveRun::started_ms);
  return runs;
}

LiveRun FindLiveRun(const Instance& instance, const Caller& caller, const std::string& name) {
  const auto by_id =
      name.size() == 8 && IsMadeOf(name, "") ? ReadRun(IndexOf(instance) / CgroupName(name)) : std::nullopt;
  if (by_id && by_id->id == name && caller.MayControl(by_id->owner)) return *by_id;
  const auto runs = LiveRuns(instance);
  for (const LiveRun& run : runs | std::views::reverse) {
    if (caller.Means(name, run.id, run.name, run.owner)) return run;
  }
  throw Error(Code::kNotFound, fmt::format("you have no live run called \"{}\"", name),
              {{"run", name}, {"scope", "live"}});
}

Fd ConnectToControl(const Instance& instance, const LiveRun& run) {
  return Connect(FolderOf(instance, run.launcher) / kControl);
}

Fd ConnectToMonitor(const Instance& instance, const LiveRun& run) {
  return Connect(Instance::KillSocket(FolderOf(instance, run.launcher)));
}

void StopRuns(const Instance& instance, const std::vector<LiveRun>& runs, const StopRun& reason) {
  std::vector<Stopping> asked;
  for (const LiveRun& run : runs) {
    const fs::path folder = FolderOf(instance, run.launcher);
    Fd monitor = TryOpenPidfd(run.launcher);
    // Checked after the pidfd is open, so that it is not of a later process with that pid.
    if (!IsListed(folder, run)) continue;
    SendSignal(*monitor, SIGCONT);
    Fd socket =
        run.framing == Framing::kVersion1 ? ConnectToControl(instance, run) : ConnectToMonitor(instance, run);
    LauncherChannel channel(std::move(socket), "the run's monitor", kKiB, run.framing);
    channel.Post(reason);
    asked.push_back({&run, folder, std::move(monitor), std::move(channel)});
  }
  const auto polite_deadline = After(kStopLimit);
  for (const Stopping& one : asked) {
    if (!one.AwaitWithdrawal(polite_deadline)) KillSandboxOf(one.folder);
  }
  // A monitor may only be slow. If it is killed, its run's changes are recovered as after a crash.
  for (const Stopping& one : asked) {
    if (!one.AwaitWithdrawal(polite_deadline + (2 * kStopLimit))) SendSignal(*one.monitor, SIGKILL);
  }
}

void SweepDeadRuns(const Instance& instance) {
  for (const fs::path& folder : fs::directory_iterator(instance.Registry())) {
    if (IsLive(folder)) continue;
    BestEffort([&] {
      const Fd registry = LockRegistry(instance);
      if (!IsLive(folder)) ClearAway(instance, folder);
    });
  }
}

}  // namespace cordon::launcher
