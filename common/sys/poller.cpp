#include "common/sys/poller.h"

#include <algorithm>

namespace cordon {

void Poller::Add(int fd, short events, Handler handler) {
  if (fd < 0) return;
  fds_.push_back({fd, events, 0});
  handlers_.push_back(std::move(handler));
}

void Poller::At(Clock::time_point time, Handler handler) {
  if (time >= next_time_) return;
  next_time_ = time;
  next_timer_ = std::move(handler);
}

void Poller::RunOne() {
  if (Clock::now() >= next_time_ || !Poll(fds_, next_time_)) {
    next_timer_();
  } else {
    handlers_.at(std::ranges::find_if(fds_, &pollfd::revents) - fds_.begin())();
  }
}

}  // namespace cordon
