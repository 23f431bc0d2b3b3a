#include "launcher/daemon/housekeeper.h"

#include <unistd.h>

#include "launcher/host/ceilings.h"
#include "launcher/host/registry.h"
#include "launcher/host/store.h"
#include "launcher/monitor/pool.h"

namespace cordon::launcher {
namespace {

// A round reads something of every run, so rounds are further apart on a full host.
constexpr size_t kRunsForEachSecond = 256;

// A run's monitor and supervisor both keep its time limit. This is for when neither can.
void StopOverdueRuns(const Instance& instance, std::vector<LiveRun> runs) {
  const auto overdue = Clock::now() - std::chrono::milliseconds(500);
  std::erase_if(runs, [&](const LiveRun& run) { return run.KillTime() > overdue; });
  StopRuns(instance, runs, {Code::kTimeLimit});
}

}  // namespace

void Sweep(const Context& context) {
  BestEffort([&] { SweepDeadRuns(context.instance); });
  BestEffort([&] { ForgetDeadStandbys(context.instance); });
  BestEffort([&] { Store(context).SealAbandoned(); });
}

void KeepHouse(const Context& context, Fd wake) {
  for (auto [round, next_round] = std::pair(uint64_t{0}, Clock::now());;) {
    std::array<char, 256> bytes{};
    if (AwaitReadable(*wake, next_round) && read(*wake, bytes.data(), bytes.size()) <= 0) return;
    Sweep(context);
    if (Clock::now() < next_round) continue;
    size_t live = 0;
    BestEffort([&] {
      const auto runs = LiveRuns(context.instance);
      live = runs.size();
      StopOverdueRuns(context.instance, runs);
      EnforceCeilings(context, runs, ++round % 3 == 0);
    });
    next_round = After(std::chrono::seconds(1 + (live / kRunsForEachSecond)));
  }
}

}  // namespace cordon::launcher
