#include "launcher/supervisor/parking.h"

#include <sys/socket.h>

#include <algorithm>

namespace cordon::launcher {
namespace {

constexpr std::chrono::milliseconds kAwakeFor{1000};
constexpr std::chrono::milliseconds kFrozenFor{950};
constexpr double kMostTimesLonger = 10;
constexpr std::chrono::milliseconds kThawedFor{12};
constexpr std::chrono::milliseconds kThawedLongerFor{60};
// Microseconds of CPU, above what gVisor itself takes in that time.
constexpr uint64_t kBusyAwake = 50'000;
constexpr uint64_t kBusyWhileThawed = 3'000;

}  // namespace

void Parking::Watch(Poller& poller, When when) {
  if (is_held_) return;
  poller.At(next_step_, [this, when] { Step(when); });
  if (!IsParked() || when == When::kAlways) return;
  for (const int fd : {*tap_, input_was_quiet_ ? *input_ : -1}) poller.OnReadable(fd, [this] { Wake(); });
}

void Parking::Enter(State state, std::chrono::milliseconds time) {
  if (state != State::kFrozen) cpu_before_ = sandbox_->CpuMicroseconds();
  if ((state == State::kFrozen) != (state_ == State::kFrozen)) sandbox_->Freeze(state == State::kFrozen);
  state_ = state;
  next_step_ = Clock::now() + time;
}

void Parking::Wake() {
  if (!is_held_) Enter(State::kAwake, kAwakeFor);
}

void Parking::Hold(bool held) {
  Wake();
  is_held_ = held;
  sandbox_->Freeze(held);
}

bool Parking::HasTap() {
  if (request_tap_) std::exchange(request_tap_, nullptr)();
  return static_cast<bool>(tap_);
}

bool Parking::HadTraffic() {
  if (!HasTap()) return true;
  int packets = 0;
  while (packets < 64 && recv(*tap_, nullptr, 0, MSG_DONTWAIT) >= 0) ++packets;
  return packets > 0;
}

// On a loaded host this step comes late, and what gVisor took meanwhile must not count, or the load would
// feed itself.
bool Parking::WasBusy() const {
  const uint64_t late_us = std::max<int64_t>((Clock::now() - next_step_) / std::chrono::microseconds(1), 0);
  const uint64_t usual = state_ == State::kAwake ? kBusyAwake : kBusyWhileThawed;
  return sandbox_->CpuMicroseconds() - cpu_before_ > usual + (late_us / 30);
}

// Each of hundreds counts all the rest, so the more there are, the longer a count stands.
size_t Parking::SandboxesOnHost() {
  if (Clock::now() >= next_count_) {
    sandboxes_ = sandbox_->SandboxesOnHost();
    next_count_ = After(sandboxes_ * std::chrono::milliseconds(50));
  }
  return sandboxes_;
}

// Each thaw takes most of a millisecond, so on a very full host there must be fewer.
std::chrono::milliseconds Parking::TimeToStayFrozen() const {
  const double fullness =
      static_cast<double>(sandboxes_) / static_cast<double>(sandbox_->settings().thaw_less_above);
  return std::chrono::round<std::chrono::milliseconds>(
      kFrozenFor * std::clamp(fullness * fullness, 1.0, kMostTimesLonger));
}

void Parking::Step(When when) {
  if (when == When::kNever ||
      (when == When::kIfIdle && SandboxesOnHost() <= sandbox_->settings().park_above)) {
    Wake();
  } else if (state_ == State::kFrozen) {
    Enter(State::kBrieflyThawed, kThawedFor);
  } else if (when == When::kAlways) {
    HasTap() ? Enter(State::kFrozen, kFrozenFor) : Wake();
  } else if (const bool is_busy = WasBusy(); is_busy && state_ == State::kBrieflyThawed) {
    Enter(State::kThawedLonger, kThawedLongerFor);  // It may have been only the timers that were due.
  } else {
    input_was_quiet_ = input_ && !AwaitReadable(*input_, Clock::now());
    is_busy || HadTraffic() ? Wake() : Enter(State::kFrozen, TimeToStayFrozen());
  }
}

}  // namespace cordon::launcher
