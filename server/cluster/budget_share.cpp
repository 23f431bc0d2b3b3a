#include "server/cluster/budget_share.h"

#include <algorithm>

namespace cordon::server {

BudgetShare::BudgetShare(const fs::path& tallies)
    : file_(*TallyFile::OpenOrMake(tallies)),
      spent_(&file_.Named(TallyFile::kCommon)),
      share_(&file_.Named(TallyFile::kShareOfCommon)) {}

double BudgetShare::Propose(double total, bool is_spender, const BudgetElsewhere& elsewhere) {
  const double left = std::max(total - elsewhere.spent - spent(), 0.0);
  // One part stays free, so that the next node to start a sandbox need not wait for the others to give way.
  const double fair = spent() + (is_spender ? left / static_cast<double>(elsewhere.spenders + 2) : 0);
  const double held = share_->committed;
  proposed_ = std::min(fair, std::max(held, total - elsewhere.shares));
  if (proposed_ < held) share_->committed = proposed_;
  // A gateway may have reserved more just before it saw the lower share.
  return std::max(proposed_, spent());
}

void BudgetShare::Confirm(double total, const BudgetElsewhere& elsewhere) {
  if (proposed_ <= total - elsewhere.shares) share_->committed = proposed_;
}

void BudgetShare::Reset() {
  share_->committed = proposed_ = 0;
  spent_->committed = 0;
}

}  // namespace cordon::server
