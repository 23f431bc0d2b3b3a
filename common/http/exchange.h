#pragma once

#include "common/base/owned.h"
#include "common/http/connection.h"

namespace cordon {

// One request from a client, and its response.
class Exchange {
 public:
  Exchange(Downstream& client, Request request) : client_(&client), request_(std::move(request)) {}

  const Request& request() const { return request_; }
  Request& request() { return request_; }
  Downstream& client() { return *client_; }
  // Of the response, or 0 if none has begun.
  int status() const { return status_; }
  // Null unless the client speaks HTTP/1.
  HttpConnection* connection() { return dynamic_cast<HttpConnection*>(client_); }

  // Call before reading the body: a client may be waiting to be told to send it.
  Task<> AcceptBody();
  Task<std::string> ReadWholeBody(size_t limit);

  // Queues the head; the body goes through client().
  void BeginResponse(Response response);
  // Throws if a response has already begun, so that the client sees a broken connection.
  Task<> Respond(Reply reply);

  // Has the response say that it is the connection's last, so that the client sends no more on it.
  void CloseAfterResponse() { is_last_ = true; }

  // Takes the socket of an HTTP/1 client for another protocol. It closes when the door returns.
  Stream TakeOver();

  // Drains the rest of the request. Returns false if more of it may still come.
  Task<bool> Finish();

 private:
  bool IsAwaitingContinue() const;

  Downstream* client_;
  Request request_;
  int status_ = 0;
  bool continued_ = false;
  bool responded_ = false;
  bool taken_over_ = false;
  bool is_last_ = false;
};

// Compares in constant time.
bool IsToken(std::string_view offered, std::string_view token);
std::string_view BearerOf(const Headers& headers);

}  // namespace cordon
