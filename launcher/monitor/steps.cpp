#include "launcher/monitor/steps.h"

namespace cordon::launcher {

void Steps::Add(std::string job, std::function<Worker()> start, Failure failure) {
  failure.message = "could not " + job;
  steps_.push_back({std::move(job), std::move(start), std::move(failure)});
}

void Steps::Watch(Poller& poller) {
  if (!IsBusy()) return;
  const auto advance = [this] { Advance(); };
  if (!worker_) {
    poller.At({}, advance);
  } else if (const auto* process = std::get_if<Process>(&*worker_)) {
    poller.OnReadable(process->fd(), advance);
  } else {
    std::get<Inspector>(*worker_).Watch(poller, advance);
  }
}

bool Steps::HasWorkerFinished() {
  if (auto* inspector = std::get_if<Inspector>(&*worker_))
    return inspector->TryResult<Ok>(steps_.front().job).has_value();
  if (std::get<Process>(*worker_).Wait() != 0) steps_.front().failure.Throw();
  return true;
}

void Steps::Advance() {
  std::optional<Failure> failure;
  try {
    if (worker_) {
      if (!HasWorkerFinished()) return;
      worker_.reset();
      steps_.pop_front();
    }
    if (!steps_.empty()) worker_.emplace(steps_.front().start());
  } catch (const std::exception& error) {
    failure = Failure::Of(error);
  }
  if (!worker_ || failure) Finish(std::move(failure));
}

void Steps::Finish(std::optional<Failure> failure) {
  const auto finish = std::move(finish_);
  Cancel();
  finish(std::move(failure));
}

void Steps::Cancel() {
  worker_.reset();
  steps_.clear();
  finish_ = nullptr;
}

}  // namespace cordon::launcher
