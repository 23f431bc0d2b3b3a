#pragma once

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "common/policy/usage.h"
#include "common/stored/tally_file.h"

namespace cordon::gateway {

// One limit, in dollars or in tokens, and what counts against it.
struct Budget {
  enum class Unit : uint8_t { kDollars, kTokens, kCalls };

  Unit unit;
  double limit;
  std::string setting;  // The key and the flag that set it.
  double spent = 0;
  double reserved = 0;
  size_t calls_in_flight = 0;
  SharedTally* shared = nullptr;  // If other gateways draw on it too. It includes what we have counted.
  const SharedTally* hosts_share = nullptr;  // If other hosts do. It can change at any moment.

  void ShareIn(TallyFile& file);
  // Tells the others that our calls are still in flight. It is due every kHeartbeat.
  void Beat() const;
  // Counts what needs no reservation. Returns false if that would pass the limit.
  bool TrySpend(double amount);

  double LimitHere() const { return hosts_share ? std::min(limit, hosts_share->committed.load()) : limit; }
  double Committed() const { return shared ? shared->committed.load() : spent + reserved; }
  bool HasCallsInFlight() const;
  std::string Format(double amount) const;
};

inline constexpr std::chrono::milliseconds kHeartbeat{500};

// The tokens that a call could use.
struct CallSize {
  uint64_t most_input;  // An upper bound: text has at most one token for each byte.
  uint64_t likely_input;
  uint64_t max_output;  // Of each choice.
  uint64_t choices = 1;
  bool open_ended = false;
  std::optional<Price> price;  // Needed for a budget in dollars.
  bool takes_limit = true;     // Whether its output can be held below max_output.
};

// Money and tokens that are set aside for one call.
class Reservation {
 public:
  using Holds = std::vector<std::pair<Budget*, double>>;

  Reservation(Holds holds, uint64_t max_output);
  Reservation(Reservation&& other) noexcept
      : held_(std::exchange(other.held_, {})), max_output_(other.max_output_) {}
  Reservation& operator=(Reservation&&) = delete;
  ~Reservation() { Settle(0, 0); }

  // What the call may generate. If that is less than it asked, the request must be edited.
  uint64_t max_output() const { return max_output_; }
  bool has_budget() const { return !held_.empty(); }
  // Replaces what was set aside with what was used. Later calls do nothing.
  void Settle(double dollars, uint64_t tokens);

 private:
  Holds held_;
  uint64_t max_output_;
};

struct MustWait {};  // Try again when a call in flight has settled.
struct Exhausted {
  std::string message;
};

// Calls that run together each reserve the most that they can cost, so together they cannot overshoot. A call
// that cannot do that runs alone, on an estimate of its input, and may generate what the rest will buy.
std::variant<Reservation, MustWait, Exhausted> Reserve(std::span<Budget* const> budgets,
                                                       const CallSize& call_size);

}  // namespace cordon::gateway
