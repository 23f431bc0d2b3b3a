#pragma once

#include "common/stored/tally_file.h"

namespace cordon::server {

// What the other nodes have of one key's budget, as they last said.
struct BudgetElsewhere {
  double spent = 0;
  double shares = 0;
  size_t spenders = 0;  // Nodes that have live sandboxes of the key's.
};

// One node's share of a key's total budget. The shares never add up to more than the budget, even if nodes
// cannot hear each other: a node lowers its share before it says so, and raises it only after it has said so
// and has then seen that no other node wants the same money.
class BudgetShare {
 public:
  explicit BudgetShare(const fs::path& tallies);

  double spent() const { return spent_->committed; }
  // Returns the share to announce.
  double Propose(double total, bool is_spender, const BudgetElsewhere& elsewhere);
  // `elsewhere` was read after that announcement.
  void Confirm(double total, const BudgetElsewhere& elsewhere);
  // Starts again from nothing, once what was spent is noted elsewhere.
  void Reset();

 private:
  TallyFile file_;
  SharedTally* spent_;
  SharedTally* share_;
  double proposed_ = 0;
};

}  // namespace cordon::server
