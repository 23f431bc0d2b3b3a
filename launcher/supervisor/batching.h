#pragma once

#include <chrono>

#include "common/sys/poller.h"

namespace cordon::launcher {

// Trace points and the gateway's events are read in batches, as waking for each would slow the run.
class Batching {
 public:
  static constexpr size_t kFullBatch = 200;

  // `read` runs when `fd` is readable, but not within a few milliseconds of a batch that was not full.
  void Watch(Poller& poller, int fd, Poller::Handler read) const {
    Clock::now() < next_ ? poller.At(next_, [] {}) : poller.OnReadable(fd, std::move(read));
  }
  void NoteBatch(size_t events) {
    if (events < kFullBatch) next_ = After(std::chrono::milliseconds(5));
  }
  void ReadAtOnce() { next_ = {}; }

 private:
  Clock::time_point next_;
};

}  // namespace cordon::launcher
