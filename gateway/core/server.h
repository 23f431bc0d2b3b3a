#pragma once

#include <functional>
#include <list>
#include <map>

#include "gateway/core/door.h"
#include "gateway/core/http2_stream.h"
#include "gateway/core/journal.h"

namespace cordon::gateway {

using Answerer = std::function<Task<>(Exchange&)>;

// Accepts the agent's connections, and limits their number and rate.
class Acceptor : Immovable {
 public:
  using Handler = std::function<Task<>(Stream)>;

  Acceptor(unsigned link_index, const Limits& limits, const Journal& journal)
      : link_index_(link_index), limits_(&limits), journal_(&journal) {}

  Task<> Run(Fd listener, Handler handler);
  // Answers the requests of one HTTP/2 connection. Each costs about as much as a connection, so the run may
  // have only as many at once.
  Task<> ServeHttp2(Stream stream, Answerer answer);
  void ResetAll();

 private:
  // Counts a new connection towards the rate, and says why it is refused if it is.
  std::optional<RefusalCause> CheckLimits();
  Task<> CountWhileOpen(std::list<Stream>::iterator stream, Task<> connection);
  Task<> ServeStream(std::unique_ptr<Http2Stream> stream, Answerer answer);

  unsigned link_index_;
  const Limits* limits_;
  const Journal* journal_;
  std::list<Stream> open_;
  size_t streams_ = 0;
  Clock::time_point second_;
  size_t this_second_ = 0;
};

// Answers requests on one HTTP/1 connection until it ends.
Task<> ServeHttp(Stream stream, Answerer answer);

// Sends each request to the door that its first path segment names.
class Router {
 public:
  explicit Router(const Journal& journal) : journal_(&journal) {}

  void Add(const std::string& name, std::unique_ptr<Door> door) { doors_[name] = std::move(door); }
  Door& at(const std::string& name) { return *doors_.at(name); }
  Task<> Serve(Exchange& exchange);
  Task<> CloseDoors();

 private:
  const Journal* journal_;
  std::map<std::string, std::unique_ptr<Door>, std::less<>> doors_;
};

}  // namespace cordon::gateway
