#pragma once

#include <thread>

#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::cli {

// Feeds the caller's stdin into a pipe, on a thread of its own. When it is destroyed, it gives back the input
// that the command did not read.
class PipedInput : Immovable {
 public:
  explicit PipedInput(Pipe pipe);
  ~PipedInput() { stop_.write = {}; }

 private:
  Pipe stop_ = MakePipe();
  std::jthread thread_;
};

}  // namespace cordon::cli
