#pragma once

#include <optional>
#include <vector>

#include "common/base/owned.h"
#include "common/host/requirements.h"

namespace cordon::launcher {

struct CgroupLimits {
  uint64_t memory;
  uint64_t tasks;
  std::optional<double> cpus;
};

// What a process without privilege needs to watch and freeze a group.
struct CgroupFiles {
  Fd freeze;
  Fd cpu_statistics;
  Fd memory_statistics;
  Fd memory_events;
};

// One control group, in version 2's hierarchy or across version 1's. Freezing, killing and CPU time are
// always version 2's, whose folder is listed under "freezer".
class Cgroup : Immovable {
 public:
  // Lets version 2 hand the controllers down to runs.
  static void PrepareHost(const host::Cgroups& host);
  static std::vector<fs::path> Folders(const host::Cgroups& host, std::string_view name);
  // Without the cache that the kernel could drop. 0 if there is no such group.
  static uint64_t MemoryInUse(const host::Cgroups& host, std::string_view name);
  // Waits a little for the last process to go.
  static void Remove(const fs::path& folder);

  Cgroup(const host::Cgroups& host, std::string name, const CgroupLimits& limits, bool has_inner = false);
  ~Cgroup();

  // To start a process in. It must then call Join, while it has one thread, for the groups of version 1.
  int fd() const { return *folder_; }
  void Join() const;
  // It may have an inner group, for a process that is frozen without the rest. A move takes milliseconds.
  enum class Part : uint8_t { kAll, kInner };
  void MoveToInner(pid_t pid) const;
  void Freeze(Part part, bool frozen) const;
  // Freezing takes a moment.
  bool IsFrozen(Part part) const;
  // None of its processes runs another instruction of its own, though they take a while to go.
  void Kill() const;
  // Writing "1" to it does the same.
  Fd OpenKillSwitch() const;
  CgroupFiles OpenFiles(Part to_freeze) const;
  // The highest of its ids, as eBPF sees them. A later group has a higher one.
  uint64_t id() const;
  std::vector<pid_t> Processes() const;

 private:
  fs::path File(const std::string& controller, std::string_view name) const;
  fs::path FolderOf(Part part) const;
  void Apply(const CgroupLimits& limits) const;
  void RemoveAll() const noexcept;

  const host::Cgroups* host_;
  std::string name_;
  Fd folder_;
};

}  // namespace cordon::launcher
