#pragma once

#include <cstdint>
#include <vector>

#include "launcher/sandbox/stage.h"

namespace cordon::launcher {

// Something that a program inside did.
struct Act {
  std::string on;       // exec, open or call; or lost, if gVisor had to drop some.
  std::string subject;  // A path, or a system call's name.
  std::string program;
};

// Reads one message of gVisor's remote sink. `lost` is the count of dropped ones so far.
std::optional<Act> ParseTracePoint(std::string_view message, uint32_t& lost);

// gVisor's trace points. eBPF on the host cannot see a guest's system calls.
class Trace {
 public:
  // Writes the runtime's configuration, and listens.
  explicit Trace(const Stage& stage);

  // The runtime boots no further until it has been greeted. Returns at once if it has died.
  void Greet(int runtime, Clock::time_point deadline);
  // Negative once the sandbox has gone.
  int fd() const { return *socket_; }
  // What has arrived, up to a bound.
  std::vector<Act> Take();

 private:
  Fd listener_;
  Fd socket_;
  uint32_t lost_ = 0;
};

}  // namespace cordon::launcher
