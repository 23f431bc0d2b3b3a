#include "cli/commands/summary.h"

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
  }
  if (!policy.git.empty()) parts.push_back(Count(ended.pushes.size(), "ref") + " pushed");
  parts.push_back(Count(CountRefusals(ended), "refusal"));
  return Join(parts, ", ");
}

}  // namespace

std::vector<std::string> SummaryLines(const RunEnded& ended, const Policy& policy, bool detached) {
  std::vector<std::string> lines;
  for (const Refusal& refusal : ended.refusals) {
    const std::string times = refusal.count > 1 ? fmt::format(" ({} times)", refusal.count) : "";
    lines.push_back(fmt::format("{}: {}{}: {}", refusal.door, refusal.subject, times, refusal.reason));
  }
  if (!ended.drops.by_reason.empty()) lines.push_back(DropsLine(ended.drops));

  const Limits& limits = policy.limits;
  if (ended.out_of_memory) {
    lines.push_back(
        fmt::format("ran out of memory at {}; raise it with --memory", FormatSize(limits.memory)));
  }
  if (ended.out_of_disk) {
    lines.push_back(
        fmt::format("ran out of disk; the limit is {}, and --disk raises it", FormatSize(limits.disk)));
  }
  if (ended.ending == Ending::kTimedOut) {
    lines.push_back(
        fmt::format("ran out of time after {}; raise it with --timeout", FormatDuration(limits.timeout_ms)));
  }
  if (ended.ending == Ending::kKilled && !ended.cause.ends_with(" limit"))
    lines.push_back(fmt::format("the run was ended by {}", ended.cause));
  if (ended.ending == Ending::kFailed) lines.push_back(ended.cause);
  if (!policy.llm.empty() || !policy.git.empty()) lines.push_back(TotalsLine(ended, policy));
  const std::string name = detached ? ended.id : "last";
  if (ended.alarms > 0)
    lines.push_back(fmt::format("{}: cordon audit {}", Count(ended.alarms, "alarm"), name));
  if (ended.changed_files > 0 || ended.changed_git) {
    lines.push_back(fmt::format("{0}{1} changed: cordon diff {2}, cordon apply {2}",
                                Count(ended.changed_files, "file"),
                                ended.changed_git ? " and the git history" : "", name));
  }
  return lines;
}

}  // namespace cordon::cli
