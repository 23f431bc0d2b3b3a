#pragma once

#include <vector>

#include "client/host/async_io.h"
#include "common/policy/policy.h"
#include "common/protocol/run.h"

namespace cordon::client {

// Listens on the host's loopback, as the caller, and carries each connection to a port inside.
class Publisher {
 public:
  // Throws if a port is taken.
  explicit Publisher(const std::vector<PublishedPort>& ports);

  // Goes on until it is cancelled, which also cuts the connections.
  Task<> Serve(SupervisorChannel& supervisor);

 private:
  struct Listener {
    Fd socket;
    uint16_t inside = 0;
  };

  std::vector<Listener> listeners_;
};

}  // namespace cordon::client
