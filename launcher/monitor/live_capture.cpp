#include "launcher/monitor/live_capture.h"

namespace cordon::launcher {

LiveCapture::LiveCapture(const Slot& slot, const RunSetup& setup, std::vector<ClientConnection> reviewers)
    : slot_(&slot), setup_(&setup), reviewers_(std::move(reviewers)) {}

LiveCapture::~LiveCapture() {
  if (has_frozen_rest_) BestEffort([this] { slot_->sandbox->cgroup().Freeze(Cgroup::Part::kAll, false); });
}

// A program can write through a mapping without the part that the supervisor freezes. Returns whether all is still.
bool LiveCapture::FreezeRest() {
  const Sandbox& sandbox = *slot_->sandbox;
  if (!sandbox.IsFrozen()) return false;
  if (!std::exchange(has_frozen_rest_, true)) sandbox.cgroup().Freeze(Cgroup::Part::kAll, true);
  return sandbox.cgroup().IsFrozen(Cgroup::Part::kAll);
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
      if (!FreezeRest()) return;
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
