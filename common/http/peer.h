// The two sides of one HTTP exchange, whatever carries it.
#pragma once

#include "common/base/owned.h"
#include "common/http/async.h"
#include "common/http/message.h"

namespace cordon {

// Reads the body of the message that the peer sends, and writes that of the one that it gets.
class HttpPeer : Immovable {
 public:
  virtual ~HttpPeer() = default;

  // The next piece, valid until the next read. Empty at the end.
  virtual Task<std::string_view> ReadBody() = 0;
  virtual bool HasReadBody() const = 0;
  // Throws HttpError(413) past `limit`.
  Task<std::string> ReadWholeBody(size_t limit);

  // Only queues.
  virtual void End(std::string_view last_of_body) = 0;
  // Sends what is queued, then `body`.
  virtual Task<> Write(std::string_view body) = 0;
};

// A client whose request has come.
class Downstream : public virtual HttpPeer {
 public:
  // Only queues.
  virtual void Begin(const Response& response, bool answers_head_request) = 0;
  // Call before End. Only HTTP/2 carries them.
  virtual void SetTrailers(const Headers& /*trailers*/) {}

  virtual bool HasHungUp() const = 0;
  // Waits without limit. False if it is cancelled first.
  virtual Task<bool> AwaitHangUp() = 0;
};

// A server that can take a request.
class Upstream : public virtual HttpPeer {
 public:
  // Only queues.
  virtual void Begin(const Request& request) = 0;
  // Passes over interim responses.
  virtual Task<Response> ReadResponse(bool answers_head_request) = 0;
  virtual bool HasUnreadBytes() const = 0;
  // Once the body is read.
  virtual Headers Trailers() const { return {}; }
};

}  // namespace cordon
