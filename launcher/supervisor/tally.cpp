#include "launcher/supervisor/tally.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/policy/refusal.h"

namespace cordon::launcher {
namespace {

constexpr size_t kDistinctRefusals = 50;
constexpr size_t kListedPushes = 1000;

}  // namespace

void Tally(Refusal refusal, RunEnded& summary) {
  const auto find = [&] {
    return std::ranges::find_if(summary.refusals, [&](const Refusal& seen) {
      return seen.door == refusal.door && seen.subject == refusal.subject && seen.reason == refusal.reason;
    });
  };
  if (find() == summary.refusals.end() && summary.refusals.size() >= kDistinctRefusals) {
    refusal = {"gateway", "other requests", "too many kinds to list", 1, {}, NameOf(RefusalCode::kOther)};
  }
  if (const auto seen = find(); seen != summary.refusals.end()) {
    ++seen->count;
  } else {
    refusal.count = 1;
    summary.refusals.push_back(std::move(refusal));
  }
}

void Tally(const LlmCall& call, RunEnded& summary) {
  Spend& spend = summary.spend;
  ++spend.calls;
  spend.estimated_calls += call.estimated ? 1 : 0;
  spend.unpriced_calls += call.unpriced ? 1 : 0;
  spend.usage += call.usage;
  spend.usd += call.usd;
  spend.notional_usd += call.notional ? call.usd : 0;
}

void Tally(const GitPush& push, RunEnded& summary) {
  if (summary.pushes.size() < kListedPushes) summary.pushes.push_back(push);
}

}  // namespace cordon::launcher
