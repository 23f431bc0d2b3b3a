#include "gateway/llm/budget.h"

#include <algorithm>
#include <cstdlib>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "gateway/llm/prices.h"

namespace cordon::gateway {
namespace {

constexpr uint64_t kTypicalMaxOutput =
    16'384;                             // Enough for nearly any reply, so a call takes it without waiting.
constexpr uint64_t kMinOutput = 1'025;  // Extended thinking needs more than 1,024 tokens.

// What a call would cost, in the unit of one budget.
struct CallCost {
  double input;
  double per_output_token;

  CallCost(const Budget& budget, const CallSize& call_size, bool at_most) {
    const uint64_t tokens = at_most ? call_size.most_input : call_size.likely_input;
    input = static_cast<double>(tokens);
    per_output_token = static_cast<double>(call_size.choices);
    if (budget.unit == Budget::Unit::kTokens) return;
    const Rates& rates = RatesFor(*call_size.price, tokens);
    input *= (at_most ? std::max({rates.input, rates.cache_read, rates.cache_write, rates.long_cache_write})
                      : rates.input) /
             1e6;
    per_output_token *= rates.output / 1e6;
  }

  double For(uint64_t output) const { return input + (per_output_token * static_cast<double>(output)); }
};

double Available(const Budget& budget) { return budget.LimitHere() - budget.Committed(); }

// Unset if not even the input fits.
std::optional<uint64_t> AffordableOutput(const Budget& budget, const CallSize& call_size, bool at_most) {
  const CallCost cost(budget, call_size, at_most);
  if (cost.For(call_size.max_output) <= Available(budget)) return call_size.max_output;
  if (cost.input >= Available(budget)) return std::nullopt;
  return static_cast<uint64_t>((Available(budget) - cost.input) / cost.per_output_token);
}

// Another gateway may have reserved since we looked. Then this call gives way.
std::variant<Reservation, MustWait, Exhausted> Confirm(const Reservation::Holds& holds, uint64_t max_output) {
  Reservation reservation(holds, max_output);
  constexpr double kRounding = 1e-9;
  if (std::ranges::any_of(holds, [](const auto& hold) {
        return hold.first->shared && Available(*hold.first) < -kRounding * hold.first->limit;
      }))
    return MustWait{};
  return reservation;
}

}  // namespace

void Budget::ShareIn(TallyFile& file) {
  shared = &file.Named(setting);
  shared->committed += spent + reserved;
  shared->calls_in_flight += static_cast<int64_t>(calls_in_flight);
  Beat();
}

void Budget::Beat() const {
  if (shared && calls_in_flight > 0) shared->heartbeat_ms = NowMs();
}

bool Budget::TrySpend(double amount) {
  if (shared && shared->committed.fetch_add(amount) + amount > limit) {
    shared->committed -= amount;
    return false;
  }
  if (!shared && spent + amount > limit) return false;
  spent += amount;
  return true;
}

bool Budget::HasCallsInFlight() const {
  return calls_in_flight > 0 || (shared && shared->calls_in_flight > 0 &&
                                 std::abs(NowMs() - shared->heartbeat_ms) < 10 * kHeartbeat.count());
}

std::string Budget::Format(double amount) const {
  return unit == Unit::kDollars
             ? FormatDollars(amount)
             : Count(static_cast<uint64_t>(amount), unit == Unit::kCalls ? "call" : "token");
}

Reservation::Reservation(Holds holds, uint64_t max_output)
    : held_(std::move(holds)), max_output_(max_output) {
  for (const auto& [budget, amount] : held_) {
    budget->reserved += amount;
    ++budget->calls_in_flight;
    if (!budget->shared) continue;
    budget->Beat();
    ++budget->shared->calls_in_flight;
    budget->shared->committed += amount;
  }
}

void Reservation::Settle(double dollars, uint64_t tokens) {
  for (const auto& [budget, amount] : std::exchange(held_, {})) {
    // Reset to zero after the last call, so that rounding errors do not add up.
    budget->reserved = --budget->calls_in_flight == 0 ? 0 : budget->reserved - amount;
    const double used = budget->unit == Budget::Unit::kDollars ? dollars : static_cast<double>(tokens);
    budget->spent += used;
    if (!budget->shared) continue;
    budget->shared->committed += used - amount;
    --budget->shared->calls_in_flight;
  }
}

std::variant<Reservation, MustWait, Exhausted> Reserve(std::span<Budget* const> budgets,
                                                       const CallSize& call_size) {
  Reservation::Holds holds;
  std::optional<uint64_t> output = call_size.max_output;
  for (const Budget* budget : budgets) output = std::min(output, AffordableOutput(*budget, call_size, true));
  const uint64_t enough =
      call_size.takes_limit ? std::min(call_size.max_output, kTypicalMaxOutput) : call_size.max_output;
  if (output && (budgets.empty() || (!call_size.open_ended && output >= enough))) {
    // If the output must be capped anyway, leave half for other calls.
    if (output < call_size.max_output) output = std::max(*output / 2, kTypicalMaxOutput);
    for (Budget* budget : budgets)
      holds.emplace_back(budget, CallCost(*budget, call_size, true).For(*output));
    return Confirm(holds, *output);
  }

  if (std::ranges::any_of(budgets, &Budget::HasCallsInFlight)) return MustWait{};
  output = call_size.max_output;
  for (Budget* budget : budgets) {
    output = std::min(output, AffordableOutput(*budget, call_size, false));
    if (const uint64_t least = std::min(call_size.max_output, kMinOutput); output < least) {
      return Exhausted{
          fmt::format("the budget is {}: {} of {}{} used, and this call needs about {}; raise {}",
                      budget->Committed() > 0 ? "spent" : "too small", budget->Format(budget->Committed()),
                      budget->hosts_share ? "this node's share of " : "", budget->Format(budget->LimitHere()),
                      budget->Format(CallCost(*budget, call_size, false).For(least)), budget->setting)};
    }
    holds.emplace_back(budget, Available(*budget));
  }
  return Confirm(holds, output.value_or(0));
}

}  // namespace cordon::gateway
