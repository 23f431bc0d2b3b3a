#pragma once

#include <poll.h>

#include "common/sys/fd.h"

namespace cordon::init {

// Copies from a pipe of the sandbox's own to one of the host's. gVisor raises SIGPIPE only on the first kind,
// and without it `cordon run -- yes | head` would not end as it does outside.
class OutputRelay {
 public:
  // `stream` is the command's first that writes to it.
  OutputRelay(int stream, Fd inside, Fd outside);

  int stream() const { return stream_; }
  // Without a pipe, the output waits.
  void Redirect(Fd outside);
  pollfd Awaited() const;
  // Never blocks.
  void Step();
  // The command has exited: pass on what is there now, however much its orphans go on to write.
  void WindDown();
  bool IsDone() const { return !inside_; }

 private:
  void Close();

  int stream_;
  Fd inside_;
  Fd outside_;
  std::string pending_;
  size_t allowance_ = std::numeric_limits<size_t>::max();
};

}  // namespace cordon::init
