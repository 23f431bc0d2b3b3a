#include "launcher/host/ceilings.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "launcher/host/cgroup.h"
#include "launcher/host/registry.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kLeastDisk = 8 * kMiB;
constexpr uint64_t kMaxLayer = uint64_t{1}
                               << 44;  // The client states the sizes, and their sum must not wrap.
// Of a scratch disk, what its file system takes on the host beside the run's files.
constexpr uint64_t kDiskOverhead = kMiB;

Facts FactsOf(const Context& context, const char* ceiling) {
  return {{"ceiling", ceiling}, {"config", context.instance.ConfigFile()}};
}

[[noreturn]] void Refuse(const Context& context, const char* ceiling, const std::string& cause) {
  throw Error(Code::kCeilingReached, cause, FactsOf(context, ceiling));
}

uint64_t MemoryCeiling(const Context& context) {
  return context.config.ceilings.memory.value_or(sysconf(_SC_PHYS_PAGES) / 4 * 3 * sysconf(_SC_PAGESIZE));
}

uint64_t DiskCeiling(const Context& context) {
  return context.config.ceilings.disk.value_or(fs::space(context.instance.State()).capacity / 2);
}

uint64_t MemoryOf(const Context& context, const LiveRun& run) {
  return Cgroup::MemoryInUse(context.cgroups, "cordon-" + run.id);
}

uint64_t ScratchInUse(const Instance& instance, pid_t monitor) {
  std::error_code gone;
  const fs::space_info space =
      fs::space(fmt::format("/proc/{}/root{}/scratch", monitor, StagePath(instance).native()), gone);
  return gone ? 0 : space.capacity - space.free;
}

// A live run's image does not yet hold what the kernel has not written back, so its file system is asked too.
uint64_t DiskInUse(const Context& context, uid_t user, const std::vector<LiveRun>& live,
                   const std::vector<Share>& asked = {}) {
  const Store store(context);
  auto runs = store.Of(user);
  store.Describe(runs, live);
  uint64_t bytes = 0;
  std::set<std::string> counted;
  const auto count = [&](const std::vector<Layer>& layers) {
    for (const Layer& layer : layers)
      bytes += counted.insert(layer.path).second ? std::min(layer.bytes, kMaxLayer) : 0;
  };
  for (const Share& share : asked) count(share.tree.layers);
  for (const StoredRun& stored : runs) {
    const auto run = std::ranges::find(live, stored.id, &LiveRun::id);
    if (stored.is_live || stored.has_changes) count(stored.work.layers);
    bytes += std::max(store.BytesOf(stored),
                      run == live.end() ? 0 : ScratchInUse(context.instance, run->launcher));
  }
  return bytes;
}

}  // namespace

void AdmitBesideLiveRuns(const Context& context, const Caller& caller, const RunRequest& request,
                         const std::vector<LiveRun>& live) {
  uint64_t runs = 0;
  uint64_t pids = request.policy.limits.pids;
  uint64_t memory = 0;
  for (const LiveRun& run : live) {
    if (run.owner != caller.uid) continue;
    if (!request.name.empty() && run.name == request.name)
      throw Error(Code::kNameInUse, fmt::format("a run named {} is live", run.name), {{"name", run.name}});
    if (caller.IsRoot()) continue;
    ++runs;
    pids += run.pids;
    memory += MemoryOf(context, run);
  }
  if (caller.IsRoot()) return;

  const Ceilings& ceilings = context.config.ceilings;
  if (runs >= ceilings.runs)
    Refuse(context, "runs", fmt::format("you have {}, which is the most", Count(runs, "live run")));
  if (pids > ceilings.Pids()) {
    Refuse(context, "pids",
           fmt::format("with this one, your runs could have {}, and the most is {}", Count(pids, "process"),
                       fmt::group_digits(ceilings.Pids())));
  }
  if (memory >= MemoryCeiling(context)) {
    Refuse(context, "memory",
           fmt::format("your runs use {} of memory, which is the most", FormatSize(memory)));
  }
}

std::optional<uint64_t> AdmitToStore(const Context& context, const Caller& caller,
                                     const RunRequest& request) {
  const Limits& limits = request.policy.limits;
  if (caller.IsRoot()) return std::nullopt;
  const auto live = LiveRuns(context.instance);
  const uint64_t most = context.config.ceilings.records;
  if (Store(context).Trim(caller.uid, most - 1, live) >= most) {
    Refuse(context, "records",
           fmt::format("you have {} live, paused or with unapplied changes, which is the most",
                       Count(most, "run")));
  }

  // No user has more than is on the whole file system, which is much quicker to measure.
  const uint64_t ceiling = DiskCeiling(context);
  const fs::space_info space = fs::space(context.instance.State());
  if (space.capacity - space.free + limits.disk <= ceiling) return std::nullopt;

  const uint64_t used =
      DiskInUse(context, caller.uid, live, request.shares) + std::min(request.snapshot_bytes, kMaxLayer);
  if (used + kDiskOverhead + kLeastDisk > ceiling) {
    Refuse(context, "disk",
           fmt::format("your runs, bases, kept changes and snapshots take {} of disk, and the most is {}",
                       FormatSize(used), FormatSize(ceiling)));
  }
  const uint64_t room = ceiling - used - kDiskOverhead;
  return room < limits.disk ? std::optional(room) : std::nullopt;
}

void EnforceCeilings(const Context& context, const std::vector<LiveRun>& live, bool measures_disk) {
  std::map<uid_t, std::vector<LiveRun>> by_user;
  for (const LiveRun& run : live) {
    if (run.owner != 0) by_user[run.owner].push_back(run);
  }
  const auto stop = [&](const LiveRun& run, const char* what, uint64_t ceiling) {
    StopRuns(context.instance, {run},
             {Code::kCeilingReached,
              fmt::format("the ceiling of {} on all your runs' {}", FormatSize(ceiling), what),
              FactsOf(context, what)});
  };
  for (const auto& [user, runs] : by_user) {
    std::multimap<uint64_t, const LiveRun*> by_memory;
    uint64_t memory = 0;
    for (const LiveRun& run : runs) memory += by_memory.emplace(MemoryOf(context, run), &run)->first;
    if (memory > MemoryCeiling(context)) stop(*by_memory.rbegin()->second, "memory", MemoryCeiling(context));
    if (measures_disk && DiskInUse(context, user, runs) > DiskCeiling(context))
      stop(runs.back(), "disk", DiskCeiling(context));
  }
}

}  // namespace cordon::launcher
