#include "common/stored/report.h"

namespace cordon {
namespace {

using boost::json::array;
using boost::json::object;

}  // namespace

uint64_t CountRefusals(const RunEnded& ended) {
  uint64_t total = 0;
  for (const Refusal& refusal : ended.refusals) total += refusal.count;
  return total;
}

object ReportOf(const RunEnded& ended) {
  const Spend& spend = ended.spend;
  array refusals;
  for (const Refusal& refusal : ended.refusals) {
    refusals.push_back({{"door", refusal.door},
                        {"code", refusal.code},
                        {"subject", refusal.subject},
                        {"reason", refusal.reason},
                        {"count", refusal.count}});
  }
  array pushes;
  for (const GitPush& push : ended.pushes) {
    pushes.push_back(
        {{"repository", push.repository}, {"ref", push.ref}, {"from", push.from}, {"to", push.to}});
  }
  return {
      {"version", 1},
      {"id", ended.id},
      {"status", ended.status},
      {"ending", NameOf(ended.ending)},
      {"code", Encode(ended.code)},
      {"cause", ended.cause},
      {"facts", Encode(ended.facts)},
      {"out_of_memory", ended.out_of_memory},
      {"out_of_disk", ended.out_of_disk},
      {"seconds", static_cast<double>(ended.duration_ms) / 1000},
      {"calls", spend.calls},
      {"estimated_calls", spend.estimated_calls},
      {"unpriced_calls", spend.unpriced_calls},
      {"tokens",
       {{"total", spend.usage.Tokens()},
        {"input", spend.usage.input},
        {"output", spend.usage.output},
        {"cache_read", spend.usage.cache_read},
        {"cache_write", spend.usage.cache_write + spend.usage.long_cache_write}}},
      {"usd", spend.usd},
      {"notional_usd", spend.notional_usd},
      {"refused", CountRefusals(ended)},
      {"refusals", std::move(refusals)},
      {"pushes", std::move(pushes)},
      {"alarms", ended.alarms},
      {"alarm_repeats", ended.alarm_repeats},
      {"changed_files", ended.changed_files},
      {"dropped_packets", object(ended.drops.by_reason.begin(), ended.drops.by_reason.end())},
  };
}

}  // namespace cordon
