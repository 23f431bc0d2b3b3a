#include "launcher/monitor/host_space.h"

#include <algorithm>

#include "common/base/units.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kReserve = 16 * kMiB;

uint64_t Minus(uint64_t left, uint64_t right) { return left - std::min(left, right); }

}  // namespace

HostSpace::HostSpace(const Scratch& scratch, std::optional<uint64_t> ceiling, bool keeps_changes)
    : scratch_(&scratch), ceiling_(ceiling), copies_(keeps_changes ? 2 : 1) {
  if (keeps_changes && scratch.Measure().host_free > 4 * kReserve) reserve_ = scratch.HoldHostSpace(kReserve);
  Adjust();
}

void HostSpace::Watch(Poller& poller) {
  poller.At(next_check_, [this] { Adjust(); });
}

void HostSpace::Adjust() {
  was_exhausted_ = WasExhausted();
  const Scratch::Usage usage = scratch_->Measure();
  // What the host has free, or has already given the image, must hold every copy of the run's files.
  const uint64_t most = Minus(usage.host_free + std::min(usage.stored, usage.used), kMiB) / copies_;
  const uint64_t room = Minus(most, usage.used);
  const bool was_short = std::exchange(is_short_, room < usage.free);
  if (is_short_ || was_short || ceiling_)
    scratch_->LimitTo(std::min(room, ceiling_ ? Minus(*ceiling_, usage.used) : room));
  if (usage.host_free < kMiB && reserve_) {
    Release();
    scratch_->StartWriteback();
  }
  next_check_ = After(std::chrono::milliseconds(is_short_ ? 100 : 1000));
}

}  // namespace cordon::launcher
