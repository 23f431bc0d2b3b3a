#include "server/cluster/budget_share.h"

#include <algorithm>
#include <array>

#include "client/git/scratch_repository.h"
#include "tests/unit/support.h"

namespace cordon::server {
namespace {

constexpr double kWholeBudget = 100;

// A node that syncs one step at a time, however late.
struct SlowNode {
  Fd tallies = client::MemoryFile("");
  BudgetShare share{PathOf(*tallies)};
  TallyFile gateways{*tallies};
  double proposed = 0;
  BudgetElsewhere announced;
  BudgetElsewhere heard;
  int step = 0;

  void Spend(double part) {
    auto& spent = gateways.Named(TallyFile::kCommon).committed;
    spent += part * std::max(gateways.Named(TallyFile::kShareOfCommon).committed - spent, 0.0);
  }

  void Step(std::span<const SlowNode> all) {
    if (step == 0) proposed = share.Propose(kWholeBudget, true, heard);
    if (step == 1) announced = {share.spent(), proposed, 1};
    if (step == 2) heard = {};
    for (const SlowNode& other : all) {
      if (step != 2 || &other == this) continue;
      heard.spent += other.announced.spent;
      heard.shares += other.announced.shares;
      heard.spenders += other.announced.spenders;
    }
    if (step == 3) share.Confirm(kWholeBudget, heard);
    step = (step + 1) % 4;
  }
};

TEST(BudgetShare, NodesSpendNearlyAllOfABudgetAndNeverMoreHoweverTheirSyncsInterleave) {
  Dice dice;
  for (int round = 0; round < 50; ++round) {
    std::array<SlowNode, 4> nodes;
    double spent = 0;
    for (int event = 0; event < 3000; ++event) {
      SlowNode& node = nodes.at(dice.Below(nodes.size()));
      dice.Below(3) == 0 ? node.Spend(1.0 / static_cast<double>(1 + dice.Below(3))) : node.Step(nodes);
      spent = 0;
      for (const SlowNode& each : nodes) spent += each.share.spent();
      ASSERT_LE(spent, kWholeBudget + 1e-9);
    }
    EXPECT_GT(spent, 0.99 * kWholeBudget);
  }
}

}  // namespace
}  // namespace cordon::server
