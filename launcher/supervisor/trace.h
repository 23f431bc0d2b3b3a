#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/sys/fd.h"

namespace cordon::launcher {

// Something that a program inside did.
struct TraceEvent {
  std::string on;       // exec, open or call; or lost, if gVisor had to drop some.
  std::string subject;  // A path, or a system call's name.
  std::string program;
  bool is_debugging = false;  // A call that debuggers and sanitizers make, on another process than the init.
};

// Reads one message of gVisor's remote sink. `lost` is the count of dropped ones so far.
std::optional<TraceEvent> ParseTracePoint(std::string_view message, uint32_t& lost);

// gVisor's trace points. eBPF on the host cannot see a guest's system calls.
class Trace {
 public:
  // The runtime boots no further until it has been greeted.
  void Greet(int listener);

  // Negative if there is no trace, or the sandbox has gone.
  int fd() const { return *socket_; }
  // What has arrived, up to a bound.
  std::vector<TraceEvent> Take();

 private:
  Fd socket_;
  uint32_t lost_ = 0;
};

}  // namespace cordon::launcher
