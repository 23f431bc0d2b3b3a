#pragma once

#include "launcher/monitor/slot.h"
#include "launcher/monitor/steps.h"

namespace cordon::launcher {

// Saves a sandbox for its holder, and restores one. Root reads none of it: the runtime deals with the memory,
// and an inspector with the run's own folders.
class Checkpoints : Immovable {
 public:
  Checkpoints(Slot& slot, Submission& submission, const ShareMounts& shares, Steps& steps)
      : slot_(&slot), submission_(&submission), shares_(&shares), steps_(&steps) {}

  // Adds the steps that restore the submission's memory.
  void AddRestoration();

  // These answer the client once their steps are done.
  void Stop();
  void Save(const SaveSandbox& request, std::vector<Fd> fds);
  void Continue(Fd channel);

  bool has_stopped_programs() const { return is_stopped_; }

 private:
  Sharer Owner() const;
  template <class Job>
  Inspector Inspect(const std::vector<std::string>& folders, std::span<const Fd> archives) const;

  Slot* slot_;
  Submission* submission_;
  const ShareMounts* shares_;
  Steps* steps_;
  std::vector<Fd> fds_;  // Of the request that is under way.
  bool is_stopped_ = false;
};

}  // namespace cordon::launcher
