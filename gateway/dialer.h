#pragma once

#include <deque>

#include "common/url.h"
#include "gateway/http_connection.h"

namespace cordon::gateway {

// Makes connections to upstreams, and keeps idle ones for the next request.
class Dialer {
 public:
  explicit Dialer(std::string trusted_pem) : tls_(std::move(trusted_pem)) {}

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

}  // namespace cordon::gateway
