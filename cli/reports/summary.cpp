#include "cli/reports/summary.h"

#include "client/host/advice.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/stored/report.h"

namespace cordon::cli {
namespace {

std::string DropsLine(const Drops& drops) {
  uint64_t total = 0;
  std::vector<std::string> reasons;
  for (const auto& [reason, count] : drops.by_reason) {
    total += count;
    reasons.push_back(fmt::format("{}: {}", reason, count));
  }
  return fmt::format(
      "blocked {} ({}): a run reaches hosts by name, with --allow HOST, and addresses with --direct",
      Count(total, "packet"), Join(reasons, ", "));
}

std::string TotalsLine(const RunEnded& ended, const Policy& policy) {
  const Spend& spend = ended.spend;
  std::vector<std::string> parts = {FormatDuration(ended.duration_ms)};
  if (!policy.llm.empty()) {
    std::vector<std::string> caveats;
    if (spend.estimated_calls > 0) caveats.push_back(fmt::format("{} estimated", spend.estimated_calls));
    if (spend.unpriced_calls > 0) caveats.push_back(fmt::format("{} with no price", spend.unpriced_calls));
    parts.push_back(Count(spend.calls, "call") +
                    (caveats.empty() ? "" : fmt::format(" ({})", Join(caveats, ", "))));
    parts.push_back(Count(spend.usage.Tokens(), "token"));
    parts.push_back(FormatDollars(spend.usd) +
                    (policy.limits.budget ? " of " + FormatDollars(*policy.limits.budget) : ""));
    if (spend.notional_usd > 0) {
      parts.back() +=
          fmt::format(" ({}notional, as a subscription pays)",
                      spend.notional_usd < spend.usd ? FormatDollars(spend.notional_usd) + " is " : "");
    }
  }
  if (!policy.git.empty()) parts.push_back(Count(ended.pushes.size(), "ref") + " pushed");
  parts.push_back(Count(CountRefusals(ended), "refusal"));
  return Join(parts, ", ");
}

std::string DiskLine(const RunEnded& ended, const Limits& limits) {
  if (!ended.disk_under_ceiling)
    return fmt::format("ran out of disk; the limit is {}, and --disk raises it", FormatSize(limits.disk));
  return fmt::format(
      "ran out of disk at {}, which is all that the administrator's ceiling on your runs left; `cordon "
      "prune` "
      "frees some",
      FormatSize(*ended.disk_under_ceiling));
}

void AddEndingLines(std::vector<std::string>& lines, const RunEnded& ended, const Limits& limits) {
  if (ended.out_of_memory) {
    lines.push_back(
        fmt::format("ran out of memory at {}; raise it with --memory", FormatSize(limits.memory)));
  }
  if (ended.host_out_of_disk) {
    lines.emplace_back("ran out of disk, as the host's own is nearly full; `cordon prune` frees some");
  } else if (ended.out_of_disk) {
    lines.push_back(DiskLine(ended, limits));
  }
  if (ended.ending == Ending::kTimedOut) {
    lines.push_back(
        fmt::format("ran out of time after {}; raise it with --timeout", FormatDuration(limits.timeout_ms)));
  }
  if (ended.ending == Ending::kPaused)
    lines.push_back(fmt::format("paused by {}; to go on: cordon resume {}", ended.cause, ended.id));
  const bool is_said = (ended.code == Code::kMemoryLimit && ended.out_of_memory) ||
                       (ended.code == Code::kDiskLimit && ended.out_of_disk);
  if (ended.ending == Ending::kKilled && !is_said) {
    lines.push_back("the run was ended by " +
                    client::Advised({ended.code.value_or(Code::kKilled), ended.cause, ended.facts}).message);
  }
  if (ended.ending == Ending::kFailed) lines.push_back(ended.cause);
}

}  // namespace

std::vector<std::string> SummaryLines(const RunEnded& ended, const Policy& policy, bool detached) {
  std::vector<std::string> lines;
  for (const Refusal& refusal : ended.refusals) {
    const std::string times = refusal.count > 1 ? fmt::format(" ({} times)", refusal.count) : "";
    lines.push_back(fmt::format("{}: {}{}: {}", refusal.door, refusal.subject, times, refusal.reason));
  }
  if (!ended.drops.by_reason.empty()) lines.push_back(DropsLine(ended.drops));

  AddEndingLines(lines, ended, policy.limits);
  if (!policy.llm.empty() || !policy.git.empty()) lines.push_back(TotalsLine(ended, policy));
  const std::string name = detached ? ended.id : "last";
  if (ended.alarms > 0) {
    const std::string repeats =
        ended.alarm_repeats > 0 ? ", and " + Count(ended.alarm_repeats, "repeat") : "";
    lines.push_back(fmt::format("{}{}: cordon audit {}", Count(ended.alarms, "alarm"), repeats, name));
  }
  if (ended.changed_files > 0 || ended.changed_git) {
    lines.push_back(fmt::format("{0}{1} changed: cordon diff {2}, cordon apply {2}",
                                Count(ended.changed_files, "file"),
                                ended.changed_git ? " and the git history" : "", name));
  }
  return lines;
}

}  // namespace cordon::cli
