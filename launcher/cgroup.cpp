#include "launcher/cgroup.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kCpuPeriodMicroseconds = 100'000;

}  // namespace

void Cgroup::PrepareHost(const host::Cgroups& host) {
  if (!host.unified) return;
  const fs::path& parent = host.parents.at("memory");
  MakeFolder(parent);
  for (const fs::path& folder : {parent.parent_path(), parent}) {
    WriteSetting(folder / "cgroup.subtree_control", "+memory +pids +cpu");
  }
}

std::vector<fs::path> Cgroup::Folders(const host::Cgroups& host, std::string_view name) {
  std::vector<fs::path> folders;
  for (const auto& [controller, parent] : host.parents) {
    if (std::ranges::count(folders, parent / name) == 0) folders.push_back(parent / name);
  }
  return folders;
}

void Cgroup::Remove(const fs::path& folder) {
  const auto deadline = Clock::now() + std::chrono::seconds(5);
  while (rmdir(folder.c_str()) < 0 && errno != ENOENT) {
    if (errno != EBUSY || Clock::now() > deadline) Check(-1, "remove the cgroup {}", folder.native());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Cgroup::Cgroup(const host::Cgroups& host, std::string name, const CgroupLimits& limits)
    : host_(&host), name_(std::move(name)) {
  try {
    for (const auto& folder : Folders(host, name_)) {
      Check(mkdir(folder.c_str(), 0755), "create the cgroup {}", folder.native());
    }
    Apply(limits);
  } catch (...) {
    RemoveAll();
    throw;
  }
}

Cgroup::~Cgroup() { RemoveAll(); }

void Cgroup::RemoveAll() const noexcept {
  BestEffort([this] { std::ranges::for_each(Folders(*host_, name_), Remove); });
}

fs::path Cgroup::File(const std::string& controller, std::string_view name) const {
  return host_->parents.at(controller) / name_ / name;
}

void Cgroup::Apply(const CgroupLimits& limits) const {
  const std::string memory = std::to_string(limits.memory);
  const auto quota = static_cast<uint64_t>(limits.cpus.value_or(0) * kCpuPeriodMicroseconds);
  // A kernel without swap accounting has no such file.
  const auto limit_swap = [&](std::string_view name, std::string_view value) {
    if (fs::exists(File("memory", name))) WriteSetting(File("memory", name), value);
  };
  WriteSetting(File("pids", "pids.max"), std::to_string(limits.tasks));
  if (host_->unified) {
    WriteSetting(File("memory", "memory.max"), memory);
    limit_swap("memory.swap.max", "0");
    if (limits.cpus)
      WriteSetting(File("cpu", "cpu.max"), fmt::format("{} {}", quota, kCpuPeriodMicroseconds));
  } else {
    WriteSetting(File("memory", "memory.limit_in_bytes"), memory);
    limit_swap("memory.memsw.limit_in_bytes", memory);
    WriteSetting(File("memory", "memory.swappiness"), "0");
    WriteSetting(File("memory", "memory.oom_control"), "0");  // Inherited otherwise; 1 would hang, not kill.
    if (limits.cpus) WriteSetting(File("cpu", "cpu.cfs_quota_us"), std::to_string(quota));
  }
}

void Cgroup::Join() const {
  // Moving one's own thread skips a global lock that takes milliseconds.
  for (const auto& folder : Folders(*host_, name_))
    WriteSetting(folder / (host_->unified ? "cgroup.procs" : "tasks"), "0");
}

uint64_t Cgroup::OutOfMemoryKills() const {
  constexpr std::string_view kCounter = "oom_kill ";
  const std::string events =
      ReadFile(File("memory", host_->unified ? "memory.events" : "memory.oom_control"));
  for (const auto line : Split(events, '\n')) {
    if (line.starts_with(kCounter)) return ParseCount(line.substr(kCounter.size()));
  }
  return 0;
}

std::vector<pid_t> Cgroup::Processes() const {
  std::vector<pid_t> pids;
  const std::string list = ReadFile(File("pids", "cgroup.procs"));
  for (const auto line : Split(list, '\n')) {
    if (!line.empty()) pids.push_back(static_cast<pid_t>(ParseCount(line)));
  }
  return pids;
}

}  // namespace cordon::launcher
