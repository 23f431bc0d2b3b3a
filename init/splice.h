#pragma once

#include <poll.h>

#include <array>
#include <cstdint>

#include "common/sys/fd.h"

namespace cordon::init {

// Joins a socket from outside to a port on the sandbox's loopback. Nothing blocks.
class Splicer {
 public:
  Splicer(Fd outside, uint16_t port);

  // The two sockets, and what each is awaited for.
  std::array<pollfd, 2> Awaited() const;
  void Step();
  bool IsDone() const { return failed_ || (ways_[0].ended && ways_[1].ended); }

 private:
  // From the socket of the same index to the other.
  struct Way {
    std::string pending;
    bool ended = false;
  };

  std::array<Fd, 2> sockets_;
  std::array<Way, 2> ways_;
  bool failed_ = false;
};

}  // namespace cordon::init
