#pragma once

#include <chrono>
#include <functional>

#include "common/base/owned.h"
#include "common/sys/poller.h"
#include "launcher/supervisor/sandbox_handle.h"

namespace cordon::launcher {

// Freezes an idle sandbox on a crowded host, where gVisor's own ticking would otherwise take every processor.
// It is thawed for a moment each second, so that its timers fire, and for good when it has work.
class Parking : Immovable {
 public:
  // `request_tap` is called once, when the sandbox would first be parked, and must lead to SetTap.
  Parking(const SandboxHandle& sandbox, std::function<void()> request_tap)
      : sandbox_(&sandbox), request_tap_(std::move(request_tap)) {}

  bool IsParked() const { return state_ != State::kAwake; }

  // The reading end of the command's input, and a socket that sees the sandbox's packets.
  void SetInput(Fd input) { input_ = std::move(input); }
  void SetTap(Fd tap) { tap_ = std::move(tap); }

  // With kAlways, work does not wake it. It is still thawed for a moment, as runsc may be waiting for it.
  enum class When : uint8_t { kNever, kIfIdle, kAlways };
  void Watch(Poller& poller, When when);
  void Wake();
  // Keeps the sandbox frozen whatever happens, or ends that.
  void Hold(bool held);

 private:
  enum class State : uint8_t { kAwake, kFrozen, kBrieflyThawed, kThawedLonger };

  void Step(When when);
  void Enter(State state, std::chrono::milliseconds time);
  bool WasBusy() const;
  bool HasTap();
  bool HadTraffic();
  size_t SandboxesOnHost();
  std::chrono::milliseconds TimeToStayFrozen() const;

  const SandboxHandle* sandbox_;
  std::function<void()> request_tap_;
  State state_ = State::kAwake;
  Clock::time_point next_step_ = After(std::chrono::seconds(1));
  uint64_t cpu_before_ = 0;
  size_t sandboxes_ = 0;
  Clock::time_point next_count_;
  Fd tap_;
  Fd input_;
  bool is_held_ = false;
  bool input_was_quiet_ = false;
};

}  // namespace cordon::launcher
