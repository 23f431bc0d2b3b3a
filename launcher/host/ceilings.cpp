#include "launcher/host/ceilings.h"

#include <algorithm>

#include "common/base/text.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

uint64_t ScratchInUse(const Instance& instance, pid_t launcher) {
  std::error_code gone;
  const fs::space_info space =
      fs::space(fmt::format("/proc/{}/root{}/scratch", launcher, Stage::PathFor(instance).native()), gone);
  return gone ? 0 : space.capacity - space.free;
}

uint64_t MemoryCeiling(const Context& context) {
  return context.config.ceilings.memory.value_or(sysconf(_SC_PHYS_PAGES) / 4 * 3 * sysconf(_SC_PAGESIZE));
}

uint64_t DiskCeiling(const Context& context) {
  return context.config.ceilings.disk.value_or(fs::space(context.instance.State()).capacity / 2);
}

// A live run's image does not yet hold what the kernel has not written back, so its file system is asked too.
uint64_t DiskInUse(const Context& context, const std::vector<RunInfo>& live) {
  const Store store(context);
  uint64_t bytes = 0;
  for (const StoredRun& stored : store.Of(live.front().owner)) {
    const auto run = std::ranges::find(live, stored.id, &RunInfo::id);
    bytes += std::max(store.BytesOf(stored),
                      run == live.end() ? 0 : ScratchInUse(context.instance, run->launcher));
  }
  return bytes;
}

std::string CeilingMend(const Context& context, std::string_view key) {
  return fmt::format("the administrator sets ceilings.{} in {}", key, context.instance.ConfigFile().native());
}

}  // namespace

void Admit(const Context& context, const Order& order, const std::vector<RunInfo>& live) {
  const uid_t user = order.caller.uid;
  const std::string& name = order.request.name;
  if (std::ranges::any_of(
          live, [&](const RunInfo& run) { return !name.empty() && run.name == name && run.owner == user; })) {
    Fail("a run named {0} is live; choose another name, or end it: cordon kill {0}", name);
  }
  if (order.caller.IsRoot()) return;
  const Ceilings& ceilings = context.config.ceilings;
  if (std::cmp_greater_equal(std::ranges::count(live, user, &RunInfo::owner), ceilings.runs)) {
    Fail("you have {}, which is the most; end one, or {}", Count(ceilings.runs, "live run"),
         CeilingMend(context, "runs"));
  }
  if (Store(context).Trim(user, ceilings.records - 1) >= ceilings.records) {
    Fail(
        "you have {} live or with kept changes, which is the most; remove some with `cordon rm` or `cordon "
        "prune`, "
        "or {}",
        Count(ceilings.records, "run"), CeilingMend(context, "records"));
  }
}

void EnforceCeilings(const Context& context, bool measures_disk) {
  std::map<uid_t, std::vector<RunInfo>> by_user;
  for (RunInfo& run : LiveRuns(context.instance)) {
    if (run.owner != 0) by_user[run.owner].push_back(std::move(run));
  }
  for (const auto& [user, runs] : by_user) {
    std::multimap<uint64_t, const RunInfo*> by_memory;
    uint64_t memory = 0;
    for (const RunInfo& run : runs)
      memory += by_memory.emplace(Cgroup::MemoryInUse(context.cgroups, "cordon-" + run.id), &run)->first;
    const auto stop = [&](const RunInfo& run, std::string_view what, uint64_t ceiling,
                          std::string_view mend) {
      ConnectToRun(context.instance, run)
          .TrySend(StopRun{fmt::format("the ceiling of {} on all your runs' {}; {}{}", FormatSize(ceiling),
                                       what, mend, CeilingMend(context, what))});
    };
    if (memory > MemoryCeiling(context))
      stop(*by_memory.rbegin()->second, "memory", MemoryCeiling(context), "");
    if (measures_disk && DiskInUse(context, runs) > DiskCeiling(context))
      stop(runs.back(), "disk", DiskCeiling(context), "`cordon prune` frees some, and ");
  }
}

}  // namespace cordon::launcher
