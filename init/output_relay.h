#pragma once

#include <poll.h>

#include "common/sys/fd.h"

namespace cordon::init {

// Copies from a pipe of the sandbox's own to one of the host's. gVisor raises SIGPIPE only on the first kind,
// and without it `cordon run -- yes | head` would not end as it does outside.
class OutputRelay {
 public:
  OutputRelay(Fd inside, Fd outside);

  pollfd Awaited() const;
  // Never blocks.
  void Step();
  // The command has exited: pass on what is there now, however much its orphans go on to write.
  void WindDown();
  bool IsDone() const { return !outside_; }

 private:
  void Close();

  Fd inside_;
  Fd outside_;
  std::string pending_;
  size_t allowance_ = std::numeric_limits<size_t>::max();
};

}  // namespace cordon::init
