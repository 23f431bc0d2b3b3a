#include "gateway/llm/budget.h"

#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

constexpr CallSize kSmallCall{.most_input = 3'000, .likely_input = 1'000, .max_output = 2'000};

TEST(Budget, AReservationIsReplacedByWhatTheCallUsed) {
  Budget tokens{Budget::Unit::kTokens, 100'000};
  const std::array budgets = {&tokens};
  auto reservation = std::get<Reservation>(Reserve(budgets, kSmallCall));
  EXPECT_EQ(tokens.reserved, 5'000);
  reservation.Settle(0, 1'200);
  reservation.Settle(0, 1'200);
  EXPECT_EQ(tokens.reserved, 0);
  EXPECT_EQ(tokens.spent, 1'200);
}

TEST(Budget, ACallWaitsForRoomThatAnAbandonedCallGivesBack) {
  Budget tokens{Budget::Unit::kTokens, 8'000};
  const std::array budgets = {&tokens};
  {
    const auto first = std::get<Reservation>(Reserve(budgets, kSmallCall));
    EXPECT_TRUE(std::holds_alternative<MustWait>(Reserve(budgets, kSmallCall)));
  }
  EXPECT_EQ(std::get<Reservation>(Reserve(budgets, kSmallCall)).max_output(), 2'000);
  EXPECT_EQ(tokens.spent, 0);
}

TEST(Budget, TheTightestBudgetCapsTheOutput) {
  const Price price{.rates = {.input = 1, .output = 1}};
  Budget dollars{Budget::Unit::kDollars, 100, "dollars"};
  Budget tokens{Budget::Unit::kTokens, 2'500, "tokens"};
  const std::array budgets = {&dollars, &tokens};
  CallSize call = kSmallCall;
  call.price = price;
  EXPECT_EQ(std::get<Reservation>(Reserve(budgets, call)).max_output(), 1'500);
  tokens.spent = 2'000;
  EXPECT_THAT(std::get<Exhausted>(Reserve(budgets, call)).message, testing::EndsWith("raise tokens"));
}

}  // namespace
}  // namespace cordon::gateway
