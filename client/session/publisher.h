#pragma once

#include <functional>
#include <thread>

#include "common/base/owned.h"
#include "common/policy/policy.h"
#include "common/sys/fd.h"

namespace cordon::client {

// Listens on the host's loopback, as the caller, and carries each connection to a port inside.
class Publisher : Immovable {
 public:
  // Throws if a port is taken.
  explicit Publisher(const std::vector<PublishedPort>& ports);
  ~Publisher() { stop_.write = {}; }

  // `splice` is called on another thread, with the socket to join to a port inside.
  void Start(std::function<void(uint16_t port, int socket)> splice);

 private:
  std::vector<std::pair<Fd, uint16_t>> listeners_;
  Pipe stop_ = MakePipe();
  std::jthread thread_;
};

}  // namespace cordon::client
