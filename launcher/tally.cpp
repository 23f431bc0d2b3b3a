#include "launcher/tally.h"

#include <algorithm>

#include "common/error.h"

namespace cordon::launcher {
namespace {

constexpr size_t kDistinctRefusals = 50;

void Add(Refusal refusal, RunEnded& summary) {
  const auto find = [&] {
    return std::ranges::find_if(summary.refusals, [&](const Refusal& seen) {
      return seen.door == refusal.door && seen.subject == refusal.subject && seen.reason == refusal.reason;
    });
  };
  if (find() == summary.refusals.end() && summary.refusals.size() >= kDistinctRefusals) {
    refusal = {"gateway", "other requests", "too many kinds to list"};
  }
  if (const auto seen = find(); seen != summary.refusals.end()) {
    ++seen->count;
  } else {
    refusal.count = 1;
    summary.refusals.push_back(std::move(refusal));
  }
}

void Add(const auto& /*event*/, RunEnded& /*summary*/) { Fail("the gateway sent an unexpected message"); }

}  // namespace

void Tally(const Message& event, RunEnded& summary) {
  std::visit([&](const auto& body) { Add(body, summary); }, event);
}

}  // namespace cordon::launcher
