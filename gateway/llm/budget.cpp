#include "gateway/llm/budget.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "gateway/llm/prices.h"

namespace cordon::gateway {
namespace {

constexpr uint64_t kAmpleOutput = 16'384;  // Enough for nearly any reply: worth taking rather than waiting.
constexpr uint64_t kLeastOutput = 1'025;   // A reply cut shorter is not worth its prompt, and cannot think.

// What a call would take of one budget.
struct Tariff {
  double input;
  double per_output_token;

  Tariff(const Budget& budget, const Demand& demand, bool at_most) {
    const uint64_t tokens = at_most ? demand.most_input : demand.likely_input;
    input = static_cast<double>(tokens);
    per_output_token = static_cast<double>(demand.choices);
    if (budget.unit == Budget::Unit::kTokens) return;
    const Rates& rates = RatesFor(*demand.price, tokens);
    input *= (at_most ? std::max({rates.input, rates.cache_read, rates.cache_write, rates.long_cache_write})
                      : rates.input) /
             1e6;
    per_output_token *= rates.output / 1e6;
  }

  double For(uint64_t output) const { return input + (per_output_token * static_cast<double>(output)); }
};

double Available(const Budget& budget) { return budget.limit - budget.spent - budget.reserved; }

uint64_t AffordableOutput(const Budget& budget, const Demand& demand, bool at_most) {
  const Tariff tariff(budget, demand, at_most);
  if (tariff.For(demand.max_output) <= Available(budget)) return demand.max_output;
  if (tariff.input >= Available(budget)) return 0;
  return static_cast<uint64_t>((Available(budget) - tariff.input) / tariff.per_output_token);
}

}  // namespace

std::string Budget::Format(double amount) const {
  return unit == Unit::kDollars ? FormatDollars(amount) : Count(static_cast<uint64_t>(amount), "token");
}

Reservation::Reservation(Holds holds, uint64_t max_output)
    : held_(std::move(holds)), max_output_(max_output) {
  for (const auto& [budget, amount] : held_) {
    budget->reserved += amount;
    ++budget->calls_in_flight;
  }
}

void Reservation::Settle(double dollars, uint64_t tokens) {
  for (const auto& [budget, amount] : std::exchange(held_, {})) {
    // With no rounding left over.
    budget->reserved = --budget->calls_in_flight == 0 ? 0 : budget->reserved - amount;
    budget->spent += budget->unit == Budget::Unit::kDollars ? dollars : static_cast<double>(tokens);
  }
}

std::variant<Reservation, MustWait, Exhausted> Reserve(std::span<Budget* const> budgets,
                                                       const Demand& demand) {
  Reservation::Holds holds;
  uint64_t output = demand.max_output;
  for (const Budget* budget : budgets) output = std::min(output, AffordableOutput(*budget, demand, true));
  if (budgets.empty() || (!demand.open_ended && output >= std::min(demand.max_output, kAmpleOutput))) {
    // If it must be cut at all, leave room for others.
    if (output < demand.max_output) output = std::max(output / 2, kAmpleOutput);
    for (Budget* budget : budgets) holds.emplace_back(budget, Tariff(*budget, demand, true).For(output));
    return Reservation(std::move(holds), output);
  }

  if (std::ranges::any_of(budgets, &Budget::calls_in_flight)) return MustWait{};
  output = demand.max_output;
  for (Budget* budget : budgets) {
    output = std::min(output, AffordableOutput(*budget, demand, false));
    if (const uint64_t least = std::min(demand.max_output, kLeastOutput); output < least) {
      return Exhausted{fmt::format("the budget is {}: {} of {} used, and this call needs about {}; raise {}",
                                   budget->spent > 0 ? "spent" : "too small", budget->Format(budget->spent),
                                   budget->Format(budget->limit),
                                   budget->Format(Tariff(*budget, demand, false).For(least)),
                                   budget->setting)};
    }
    holds.emplace_back(budget, Available(*budget));
  }
  return Reservation(std::move(holds), output);
}

}  // namespace cordon::gateway
