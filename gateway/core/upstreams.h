#pragma once

#include <list>
#include <map>
#include <set>

#include "common/http/dialer.h"
#include "gateway/core/http2_session.h"

namespace cordon::gateway {

enum class HttpVersions : uint8_t {
  kOne,
  kEither,  // As the server chooses in the TLS handshake.
  kTwo,     // Without TLS, for a client that knows the server to speak it.
};

// Gives each request a connection or an HTTP/2 stream, and reuses those that it can.
class Upstreams : Immovable {
 public:
  Upstreams(Executor executor, Dialer& dialer) : executor_(std::move(executor)), dialer_(&dialer) {}

  Task<std::unique_ptr<Upstream>> Take(const Origin& origin, Scope max_scope, HttpVersions versions);
  // From now on, HTTP/2 is not offered to the server.
  void UseHttp1(const Origin& origin, Scope max_scope);
  void Return(const Origin& origin, std::unique_ptr<Upstream> upstream, Scope max_scope);

 private:
  struct Shared {
    std::string key;
    std::shared_ptr<Http2Session> session;
  };

  Http2Session* FindSession(const std::string& key);
  std::unique_ptr<Upstream> StartSession(const std::string& key, Stream socket);

  Executor executor_;
  Dialer* dialer_;
  std::list<Shared> sessions_;  // Newest first.
  std::set<std::string> chose_http1_;
  std::map<std::string, std::shared_ptr<Signal>> dialling_;
};

}  // namespace cordon::gateway
