#pragma once

#include <deque>
#include <optional>

#include "common/http/async.h"
#include "common/protocol/gateway.h"
#include "gateway/llm/budget.h"

namespace cordon::gateway {

// The prices and the budgets of all upstreams' doors.
class Accounting : Immovable {
 public:
  // `files` are those that came with the secrets.
  Accounting(const Executor& executor, const Limits& limits, GatewaySecrets& secrets, FdQueue files);

  const PriceList& prices() const { return prices_; }
  // Those that count every upstream's calls.
  const std::vector<Budget*>& for_all() const { return for_all_; }
  Budget& Add(Budget budget);
  void RaiseRunBudget(double dollars);
  // From now on, the run's forks draw on its budgets.
  void ShareIn(int file);

  // Returns when a call may have settled, here or in another gateway.
  Task<> AwaitSettlement();
  void NoteSettlement() { settled_.Notify(); }

 private:
  Task<> KeepBeating();

  Executor executor_;
  PriceList prices_;
  Signal settled_;
  std::optional<TallyFile> family_;
  std::optional<TallyFile> common_;
  std::deque<Budget> budgets_;
  Budget* run_budget_ = nullptr;
  std::vector<Budget*> for_all_;
};

}  // namespace cordon::gateway
