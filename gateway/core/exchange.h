#pragma once

#include "common/http/connection.h"
#include "gateway/gateway.h"

namespace cordon::gateway {

// One request from the agent, and its answer.
class Exchange {
 public:
  Exchange(HttpConnection& client, Request request) : client_(&client), request_(std::move(request)) {}

  const Request& request() const { return request_; }
  Request& request() { return request_; }
  HttpConnection& client() { return *client_; }

  // Call before reading the body: a client may be waiting to be told to send it.
  Task<> AcceptBody();
  Task<std::string> ReadWholeBody(size_t limit);

  // Queues the head; the body goes through client().
  void BeginResponse(const Response& response);
  // If a response has begun, throws instead, so that the client sees that one cut off.
  Task<> Respond(Reply reply);

  // The connection no longer speaks HTTP, and ends when the door returns.
  Stream TakeOver();

  // Reads whatever the door left of the request. Returns whether the connection can take another.
  Task<bool> Finish();

 private:
  bool IsAwaitingContinue() const;

  HttpConnection* client_;
  Request request_;
  bool continued_ = false;
  bool responded_ = false;
  bool taken_over_ = false;
};

// A way out of the sandbox, with the rules for it.
class Door : Immovable {
 public:
  virtual ~Door() = default;

  // `path` is what follows the door's own prefix. Throws only when the connection is past saving.
  virtual Task<> Serve(Exchange& exchange, std::string_view path) = 0;
  // The run is over.
  virtual Task<> Close() = 0;
};

// In constant time.
bool IsToken(std::string_view offered, std::string_view token);
std::string_view BearerOf(const Headers& headers);

}  // namespace cordon::gateway
