#include "gateway/llm/accounting.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::gateway {

Accounting::Accounting(const Executor& executor, const Limits& limits, GatewaySecrets& secrets, FdQueue files)
    : executor_(executor), prices_(std::move(secrets.prices)), settled_(executor) {
  if (secrets.shares_budgets) ShareIn(*files.Take());
  if (limits.budget) {
    run_budget_ = &Add({Budget::Unit::kDollars, *limits.budget, "limits.budget with --budget"});
    for_all_.push_back(run_budget_);
  }
  if (secrets.common_budget) {
    Budget& common =
        budgets_.emplace_back(Budget::Unit::kDollars, *secrets.common_budget, TallyFile::kCommon);
    common.ShareIn(common_.emplace(*files.Take()));
    if (secrets.has_share_of_common) common.hosts_share = &common_->Named(TallyFile::kShareOfCommon);
    for_all_.push_back(&common);
  }
  if (common_ && !family_) Detach(executor_, KeepBeating());
}

Budget& Accounting::Add(Budget budget) {
  Budget& added = budgets_.emplace_back(std::move(budget));
  if (family_) added.ShareIn(*family_);
  return added;
}

void Accounting::RaiseRunBudget(double dollars) {
  if (run_budget_) run_budget_->limit += dollars;
}

void Accounting::ShareIn(int file) {
  if (family_) return;
  family_.emplace(file);
  for (Budget& budget : budgets_) {
    if (!budget.shared) budget.ShareIn(*family_);
  }
  if (!common_) Detach(executor_, KeepBeating());
}

Task<> Accounting::AwaitSettlement() {
  if (!family_ && !common_) return settled_.Wait();
  // Gateways that gave way to each other must not try again together.
  return Race(settled_.Wait(),
              Sleep(std::chrono::milliseconds(20 + (std::stoi(RandomHex(1), nullptr, 16) / 8))));
}

Task<> Accounting::KeepBeating() {
  while (true) {
    co_await Sleep(kHeartbeat);
    std::ranges::for_each(budgets_, &Budget::Beat);
  }
}

}  // namespace cordon::gateway
