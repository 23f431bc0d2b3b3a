#pragma once

#include "common/base/owned.h"
#include "common/http/connection.h"

namespace cordon::gateway {

// One request from the agent, and its response.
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
  // Throws if a response has already begun, so that the client sees a broken connection.
  Task<> Respond(Reply reply);

  // Takes the socket for another protocol. The connection closes when the door returns.
  Stream TakeOver();

  // Drains the rest of the request. Returns whether the connection can be reused.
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

  // `path` is what follows the door's own prefix. Throws only if the connection must be closed.
  virtual Task<> Serve(Exchange& exchange, std::string_view path) = 0;
  // Called when the run ends.
  virtual Task<> Close() = 0;
};

// Compares in constant time.
bool IsToken(std::string_view offered, std::string_view token);
std::string_view BearerOf(const Headers& headers);

}  // namespace cordon::gateway
