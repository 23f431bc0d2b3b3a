#pragma once

#include <array>

#include "launcher/host/cgroup.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// Freezes an idle sandbox on a crowded host, where gVisor's own ticking would otherwise take every processor.
// It is thawed for a moment each second, so that its timers fire, and for good when it has work.
class Parking : Immovable {
 public:
  Parking(const Context& context, const Cgroup& sandbox, unsigned link_index)
      : context_(&context), sandbox_(&sandbox), link_index_(link_index) {}

  bool IsParked() const { return state_ != State::kAwake; }
  // The reading end of the command's input.
  void Watch(Fd input) { input_ = std::move(input); }
  // Each is readable when the sandbox must wake, or is negative.
  std::array<int, 2> Wakers() const;
  void Wake();

  Clock::time_point next_step() const { return next_step_; }
  void Step(bool may_park);

 private:
  enum class State : uint8_t { kAwake, kFrozen, kGlancing };

  void Enter(State state, std::chrono::milliseconds time);
  bool HadTraffic();

  const Context* context_;
  const Cgroup* sandbox_;
  unsigned link_index_;
  State state_ = State::kAwake;
  Clock::time_point next_step_ = Clock::now() + std::chrono::seconds(1);
  uint64_t cpu_before_ = 0;
  Fd tap_;  // Sees the link's packets.
  Fd input_;
  bool input_was_quiet_ = false;
};

}  // namespace cordon::launcher
