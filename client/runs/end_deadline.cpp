#include "client/runs/end_deadline.h"

#include <algorithm>

#include "client/runs/live_runs.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kEndGrace{30};
constexpr std::chrono::seconds kEndCheckInterval{10};

}  // namespace

EndDeadline::EndDeadline(Instance instance, std::string id)
    : instance_(std::move(instance)), id_(std::move(id)), next_(After(kEndCheckInterval)) {}

void EndDeadline::ExpectEndNow() {
  SetKillTime(std::min(Clock::now(), expected_.value_or(kNever)));
  is_ending_ = true;
}

void EndDeadline::SetKillTime(Clock::time_point time) {
  if (is_ending_ || expected_ == time) return;
  expected_ = time;
  next_ = time + kEndGrace;
}

bool EndDeadline::IsOverdue() const { return expected_ && Clock::now() >= *expected_ + kEndGrace; }

Task<bool> EndDeadline::AskLauncher() {
  try {
    const RunControl control = co_await ConnectToRun(instance_, id_);
    if (control.run.deadline_ms) SetKillTime(control.run.KillTime());
    if (control.channel) co_return !IsOverdue();
  } catch (const Error& error) {
    // Runs outlive a daemon that is down, as it is during an upgrade.
    if (error.code() != Code::kNotFound) co_return error.code() != Code::kNoAnswer && !IsOverdue();
  }
  if (!capture_limit_) capture_limit_ = After(kCaptureLimit);
  co_return Clock::now() < *capture_limit_;
}

Task<> EndDeadline::Check() {
  if (has_given_up_) {
    throw Error(Code::kNoAnswer, "the launcher has sent no word of the run's end",
                {{"part", "the launcher"}});
  }
  if (Clock::now() < next_) co_return;
  next_ = After(kEndCheckInterval);
  const bool may_wait = co_await AskLauncher();
  has_given_up_ = !may_wait;
  if (has_given_up_) next_ = Clock::now();  // The end may have come meanwhile, so the caller looks once more.
}

}  // namespace cordon::client
