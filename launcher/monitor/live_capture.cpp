#include "launcher/monitor/live_capture.h"

namespace cordon::launcher {

LiveCapture::LiveCapture(const Slot& slot, const RunSetup& setup, std::vector<ClientConnection> reviewers)
    : slot_(&slot), setup_(&setup), reviewers_(std::move(reviewers)) {}

// With the Sentry frozen, each program stops at its next system call or page fault. One that only computes
// could still write through a mapping, so its stub is frozen too. A stub that answers the Sentry must never
// be, and it takes no user time meanwhile.
bool LiveCapture::TryToStopAll() {
  constexpr uint64_t kComputingTicks = 2;
  constexpr uint64_t kStopped = UINT64_MAX - kComputingTicks;
  const Sandbox& sandbox = *slot_->sandbox;
  if (!sandbox.IsFrozen()) return false;
  bool is_still = true;
  for (const pid_t pid : sandbox.cgroup().Processes()) {
    const ProcessState state = StateOf(pid);
    if (!state.is_active) continue;
    is_still = false;
    const uint64_t first_seen = user_ticks_.try_emplace(pid, state.user_ticks).first->second;
    if (state.user_ticks < first_seen + kComputingTicks) continue;
    sandbox.cgroup().MoveToInner(pid);
    user_ticks_[pid] = kStopped;
    deadline_ = After(kReplyLimit);  // Under a low limit on processors, each takes a while to show itself.
  }
  return is_still;
}

void LiveCapture::Watch(Poller& poller) {
  const auto step = [this] { Step(); };
  poller.At(is_held_ && !capture_ ? After(std::chrono::milliseconds(1)) : deadline_, step);
  if (capture_) capture_->inspector().Watch(poller, step);
  // The run need not stand still for someone who has given up.
  for (ClientConnection& reviewer : reviewers_) {
    poller.OnReadable(reviewer.fd(), [this, fd = reviewer.fd()] {
      std::erase_if(reviewers_, [&](const ClientConnection& other) { return other.fd() == fd; });
    });
  }
}

// A failure here is the reviewers', and does not end the run.
void LiveCapture::Step() {
  try {
    if (Clock::now() >= deadline_) Fail(Code::kNoAnswer, "the live run's changes were not captured in time");
    if (!capture_) {
      if (!TryToStopAll()) return;
      setup_->StartCapture(*slot_, capture_);
      deadline_ = After(kCaptureLimit);
      return;
    }
    if (!capture_->inspector().TryResult<Captured>(ChangeCapture::kJob)) return;
    for (ClientConnection& reviewer : reviewers_) reviewer.Post(Ok{}, Borrow(capture_->OpenFiles()));
  } catch (const std::exception& error) {
    for (ClientConnection& reviewer : reviewers_) reviewer.Post(Failure::Of(error));
  }
  reviewers_.clear();
}

}  // namespace cordon::launcher
