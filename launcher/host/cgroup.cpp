#include "launcher/host/cgroup.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "launcher/shared/statistics.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kCpuPeriodMicroseconds = 100'000;
constexpr const char* kInner = "inner";

}  // namespace

void Cgroup::PrepareHost(const host::Cgroups& host) {
  const fs::path& parent = host.parents.at("freezer");
  MakeFolder(parent);
  if (!host.unified) return;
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
  const auto is_gone = [](const fs::path& group) { return rmdir(group.c_str()) == 0 || errno == ENOENT; };
  while (!is_gone(folder / kInner) || !is_gone(folder)) {
    if (errno != EBUSY || Clock::now() > deadline) Check(-1, "remove the cgroup {}", folder.native());
    if (fs::exists(folder / "cgroup.kill")) WriteSetting(folder / "cgroup.kill", "1");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Cgroup::Cgroup(const host::Cgroups& host, std::string name, const CgroupLimits& limits, bool has_inner)
    : host_(&host), name_(std::move(name)) {
  try {
    for (const auto& folder : Folders(host, name_)) {
      Check(mkdir(folder.c_str(), 0755), "create the cgroup {}", folder.native());
    }
    if (has_inner) Check(mkdir(FolderOf(Part::kInner).c_str(), 0755), "create the inner cgroup");
    Apply(limits);
    folder_ = Open(File("freezer", ""), O_PATH);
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
  for (const auto& folder : Folders(*host_, name_)) {
    if (folder.parent_path() != host_->parents.at("freezer")) WriteSetting(folder / "tasks", "0");
  }
}

fs::path Cgroup::FolderOf(Part part) const { return File("freezer", part == Part::kInner ? kInner : ""); }

uint64_t Cgroup::id() const { return StatusAt(*folder_, kInner).value_or(StatusOf(*folder_)).st_ino; }

void Cgroup::MoveToInner(pid_t pid) const {
  if (std::ranges::count(Processes(), pid) == 0) return;  // It has ended, and its pid may be another's.
  const std::string text = std::to_string(pid);
  if (write(*Open(FolderOf(Part::kInner) / "cgroup.procs", O_WRONLY), text.data(), text.size()) < 0 &&
      errno != ESRCH)
    Check(-1, "move a process to the inner cgroup");
}

void Cgroup::Freeze(Part part, bool frozen) const {
  WriteSetting(FolderOf(part) / "cgroup.freeze", frozen ? "1" : "0");
}

bool Cgroup::IsFrozen(Part part) const {
  return ReadFile(FolderOf(part) / "cgroup.events").contains("frozen 1");
}

Fd Cgroup::OpenKillSwitch() const { return Open(File("freezer", "cgroup.kill"), O_WRONLY); }

void Cgroup::Kill() const { WriteAll(*OpenKillSwitch(), "1", "cgroup.kill"); }

CgroupFiles Cgroup::OpenFiles(Part to_freeze) const {
  return {.freeze = Open(FolderOf(to_freeze) / "cgroup.freeze", O_WRONLY),
          .cpu_statistics = Open(File("freezer", "cpu.stat"), O_RDONLY),
          .memory_statistics = Open(File("memory", "memory.stat"), O_RDONLY),
          .memory_events =
              Open(File("memory", host_->unified ? "memory.events" : "memory.oom_control"), O_RDONLY)};
}

uint64_t Cgroup::MemoryInUse(const host::Cgroups& host, std::string_view name) {
  const Fd file(open((host.parents.at("memory") / name / "memory.stat").c_str(), O_RDONLY | O_CLOEXEC));
  return file ? UnreclaimableMemory(ReadAll(*file, "memory.stat")) : 0;
}

std::vector<pid_t> Cgroup::Processes() const {
  std::vector<pid_t> pids;
  std::string list = ReadFile(File("pids", "cgroup.procs"));
  if (const fs::path inner = File("pids", kInner); fs::exists(inner))
    list += ReadFile(inner / "cgroup.procs");
  for (const auto line : Split(list, '\n')) {
    if (!line.empty()) pids.push_back(static_cast<pid_t>(ParseCount(line)));
  }
  return pids;
}

}  // namespace cordon::launcher
