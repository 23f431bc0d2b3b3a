#pragma once

#include <memory>
#include <span>

#include "common/http/message.h"

namespace cordon {

// Parses one message. It does no I/O, and throws HttpError for anything malformed, ambiguous or too large.
class HttpParser {
 public:
  static std::unique_ptr<HttpParser> ForRequest(Request& head);
  static std::unique_ptr<HttpParser> ForResponse(Response& head, bool answers_head_request);

  HttpParser() = default;
  HttpParser(const HttpParser&) = delete;
  HttpParser& operator=(const HttpParser&) = delete;
  virtual ~HttpParser() = default;

  // Takes what it can off the front of `input`, and stops after the head. Returns the body bytes among them,
  // which it has moved together in place.
  virtual std::string_view Parse(std::span<char>& input) = 0;
  // The connection has closed. Throws unless that is how this body ends.
  virtual void ParseEnd() = 0;

  virtual bool HasHead() const = 0;
  virtual bool IsDone() const = 0;
  virtual bool KeepsAlive() const = 0;
  virtual bool IsHttp10() const = 0;
};

std::string_view ReasonPhrase(int status);

}  // namespace cordon
