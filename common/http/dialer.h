#pragma once

#include <deque>

#include "common/http/connection.h"
#include "common/net/address.h"
#include "common/net/parent_proxy.h"
#include "common/net/route.h"
#include "common/net/url.h"
#include "common/protocol/gateway.h"

namespace cordon {

// An upstream could not be reached, or broke off.
class UpstreamError : public HttpError {
 public:
  UpstreamError(const Origin& origin, std::string_view cause)
      : HttpError(RefusalCode::kUpstreamFailed, fmt::format("{}: {}", origin.Authority(), cause)) {}
};

// The run may not dial this address.
class AddressRefused : public HttpError {
 public:
  using HttpError::HttpError;
};

// Rethrows a failure of `step` as an UpstreamError.
template <class T>
Task<T> FromUpstream(const Origin& origin, Task<T> step) {
  try {
    co_return co_await std::move(step);
  } catch (const AddressRefused&) {
    throw;
  } catch (const Error& error) {
    throw UpstreamError(origin, error.what());
  }
}

// A response whose body is still to be read.
struct Answer {
  Response head;
  std::unique_ptr<HttpConnection> connection;
};

// The checks that a gateway applies to outgoing connections.
class DialRules : Immovable {
 public:
  virtual ~DialRules() = default;
  // Throws AddressRefused.
  virtual void Check(const Origin& origin, const Address& address, Scope max_scope) = 0;
  // Whether this many more bytes may be sent out.
  virtual bool CountUpload(size_t bytes) = 0;
  // Connects to another run, if the origin names one. Otherwise returns no descriptor.
  virtual Fd ConnectToRun(const Origin& origin) = 0;
};

// Makes connections to upstreams, and keeps idle ones for the next request.
//
// `max_scope` says whether a private address is allowed, as it is for an upstream that the user named by URL.
class Dialer {
 public:
  explicit Dialer(Route route, DialRules* rules = nullptr)
      : route_(std::move(route)), rules_(rules), tls_(route_.trusted_certificates) {}

  // For requests of our own. Fetch reads a small reply whole, and throws UpstreamError.
  Task<Answer> Send(const Origin& origin, Request request, std::string_view body);
  Task<Reply> Fetch(const Origin& origin, Request request, std::string body);

  // Bare TCP, whatever the origin says of TLS.
  Task<Stream> Open(Origin origin, Scope max_scope);
  Task<std::unique_ptr<HttpConnection>> Take(const Origin& origin, Scope max_scope = Scope::kPrivate);
  // Keeps the connection if its last exchange ended cleanly.
  void Return(const Origin& origin, std::unique_ptr<HttpConnection> connection,
              Scope max_scope = Scope::kPrivate);

 private:
  struct Idle {
    std::pair<Origin, Scope> key;
    std::unique_ptr<HttpConnection> connection;
    Clock::time_point since;
  };

  Task<Stream> Reach(const Origin& origin, Scope max_scope, const std::optional<ParentProxy>& proxy);

  Route route_;
  DialRules* rules_;
  TlsClient tls_;
  std::deque<Idle> idle_;  // Newest first.
};

void SendAtOnce(int socket);

}  // namespace cordon
