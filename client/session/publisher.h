#pragma once

#include <list>
#include <set>
#include <vector>

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "common/policy/policy.h"
#include "common/protocol/run.h"

namespace cordon::client {

// Listens on the host's loopback, as the caller, and carries each connection to a port inside. It takes only
// the caller's own connections and root's, unless the policy publishes to all.
class Publisher {
 public:
  // Throws if a port is taken.
  Publisher(const Environment& environment, const Policy& policy);

  // Throws if one is taken, and then adds none.
  void Add(const std::vector<PublishedPort>& ports);
  // Goes on until it is cancelled, which also cuts the connections.
  Task<> Serve(SupervisorChannel& supervisor);

 private:
  struct Listener {
    Fd socket;
    uint16_t inside = 0;
  };

  bool Admits(int connection);
  // Returns false if the connection has to wait or is lost, as descriptors have run out or the supervisor
  // lags.
  bool Accept(const Executor& executor, const Listener& listener, SupervisorChannel& supervisor,
              const std::shared_ptr<Signal>& closing);

  const Environment* environment_;
  std::list<Listener> listeners_;
  Signal* added_ = nullptr;  // While it serves.
  std::set<uid_t> users_;    // Empty: all.
  bool has_warned_ = false;
};

}  // namespace cordon::client
