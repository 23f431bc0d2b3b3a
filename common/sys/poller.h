#pragma once

#include <poll.h>

#include <functional>
#include <vector>

#include "common/sys/fd.h"

namespace cordon {

// One turn of an event loop. Each turn lists what it waits for anew, and runs one handler, so a handler may
// destroy anything.
class Poller {
 public:
  using Handler = std::function<void()>;

  // Of several that are ready, the first that was listed runs. A negative descriptor is skipped.
  void OnReadable(int fd, Handler handler) { Add(fd, POLLIN, std::move(handler)); }
  void OnWritable(int fd, Handler handler) { Add(fd, POLLOUT, std::move(handler)); }
  // A timer that is due runs before any descriptor's handler.
  void At(Clock::time_point time, Handler handler);

  void RunOne();

 private:
  void Add(int fd, short events, Handler handler);

  std::vector<pollfd> fds_;
  std::vector<Handler> handlers_;
  Clock::time_point next_time_ = kNever;
  Handler next_timer_;
};

}  // namespace cordon
