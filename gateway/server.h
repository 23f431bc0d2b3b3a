#pragma once

#include <functional>
#include <map>

#include "gateway/exchange.h"
#include "gateway/journal.h"

namespace cordon::gateway {

// Accepts the agent's connections, and holds their number to the limit.
class Acceptor : Immovable {
 public:
  using Handler = std::function<Task<>(Stream)>;

  explicit Acceptor(unsigned link_index) : link_index_(link_index) {}

  Task<> Run(Fd listener, Handler handler);

 private:
  Task<> Hold(Task<> connection);

  unsigned link_index_;
  size_t open_ = 0;
};

// Answers requests on one connection until it ends.
Task<> ServeHttp(Stream stream, std::function<Task<>(Exchange&)> answer);

// Sends each request to the door that its first path segment names.
class Router {
 public:
  explicit Router(const Journal& journal) : journal_(&journal) {}

  void Add(const std::string& name, std::unique_ptr<Door> door) { doors_[name] = std::move(door); }
  Task<> Serve(Exchange& exchange);
  Task<> CloseDoors();

 private:
  const Journal* journal_;
  std::map<std::string, std::unique_ptr<Door>, std::less<>> doors_;
};

}  // namespace cordon::gateway
