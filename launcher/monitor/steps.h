#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <variant>

#include "launcher/host/inspector.h"

namespace cordon::launcher {

// Work that others do for the monitor, one after another, while its loop goes on.
class Steps {
 public:
  using Worker = std::variant<Process, Inspector>;

  // `job` completes the words "could not". A process's failure is `failure` with those words.
  void Add(std::string job, std::function<Worker()> start, Failure failure = {});
  // Called after the last step, or after the first that fails.
  void Then(std::function<void(std::optional<Failure>)> finish) { finish_ = std::move(finish); }

  bool IsBusy() const { return static_cast<bool>(finish_); }
  void Watch(Poller& poller);
  void Cancel();

 private:
  struct Step {
    std::string job;
    std::function<Worker()> start;
    Failure failure;
  };

  void Advance();
  bool HasWorkerFinished();
  void Finish(std::optional<Failure> failure);

  std::deque<Step> steps_;
  std::optional<Worker> worker_;  // Of the first.
  std::function<void(std::optional<Failure>)> finish_;
};

}  // namespace cordon::launcher
