#pragma once

#include <deque>

#include "common/http/connection.h"
#include "common/route.h"
#include "common/url.h"

namespace cordon {

// An upstream could not be reached, or broke off.
class UpstreamError : public Error {
 public:
  UpstreamError(const Origin& origin, std::string_view cause)
      : Error(fmt::format("{}: {}", origin.Authority(), cause)) {}
};

// Blames the upstream for whatever `step` throws.
template <class T>
Task<T> FromUpstream(const Origin& origin, Task<T> step) {
  try {
    co_return co_await std::move(step);
  } catch (const Error& error) {
    throw UpstreamError(origin, error.what());
  }
}

// A response whose body is still to be read.
struct Answer {
  Response head;
  std::unique_ptr<HttpConnection> connection;
};

// Makes connections to upstreams, and keeps idle ones for the next request.
class Dialer {
 public:
  explicit Dialer(const Route& route) : tls_(route.trusted_certificates) {}

  // For requests of our own. Fetch reads a small reply whole, and throws UpstreamError.
  Task<Answer> Send(const Origin& origin, Request request, std::string_view body);
  Task<Reply> Fetch(const Origin& origin, Request request, std::string body);

  Task<std::unique_ptr<HttpConnection>> Take(const Origin& origin);
  // Keeps the connection if its last exchange ended cleanly.
  void Return(const Origin& origin, std::unique_ptr<HttpConnection> connection);

 private:
  struct Idle {
    Origin origin;
    std::unique_ptr<HttpConnection> connection;
    Clock::time_point since;
  };

  TlsClient tls_;
  std::deque<Idle> idle_;  // Newest first.
};

void SendAtOnce(int socket);

}  // namespace cordon
