#pragma once

#include <csignal>
#include <string>

#include "common/protocol/run.h"

namespace cordon::launcher {

// How the run ends. The first cause stands.
class Outcome {
 public:
  bool IsDecided() const { return decided_; }
  RunEnded& summary() { return summary_; }

  void Exit(int status);
  void Stop(const StopRun& reason);
  void Fail(const Failure& failure);
  // For a cause that explains whatever was noticed first.
  void Reopen() { decided_ = false; }

 private:
  void Decide(Ending ending, int status, std::optional<Code> code, std::string cause, Facts facts);

  RunEnded summary_;
  bool decided_ = false;
};

}  // namespace cordon::launcher
