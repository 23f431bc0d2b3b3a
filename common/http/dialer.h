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

// Where a dialer gets its addresses and sockets.
class Network : Immovable {
 public:
  virtual ~Network() = default;
  // Empty if the name does not resolve.
  virtual Task<std::vector<HostAddress>> LookUp(std::string host) = 0;
  // For TCP, and not blocking.
  virtual Task<Fd> OpenSocket(bool ipv6) = 0;
};

// The checks that a gateway applies to outgoing connections.
class DialRules : Immovable {
 public:
  virtual ~DialRules() = default;
  // Throws AddressRefused.
  virtual void Check(const Origin& origin, const HostAddress& found, Scope max_scope) = 0;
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
  Dialer(Route route, Network& network, DialRules* rules = nullptr)
      : route_(std::move(route)),
        network_(&network),
        rules_(rules),
        tls_(route_.trusted_certificates),
        registry_tls_(route_.registry_certificates) {}

  // In place of the route's own.
  void TrustRegistries(const Route& route) {
    route_.registries = route.registries;
    registry_tls_ = TlsClient(route.registry_certificates);
  }

  // For a request of our own, with a small reply. Throws UpstreamError.
  Task<Reply> Fetch(const Origin& origin, Request request, std::string body);

  // Bare TCP, whatever the origin says of TLS.
  Task<Stream> Open(Origin origin, Scope max_scope);
  // A new connection. If it offers HTTP/2, its stream says what the server chose.
  Task<std::unique_ptr<HttpConnection>> Connect(const Origin& origin, Scope max_scope,
                                                bool offers_http2 = false);
  // An idle connection, or null.
  std::unique_ptr<HttpConnection> TakeIdle(const Origin& origin, Scope max_scope);
  // Makes a connection from Open, on which nothing has been said, the next idle one.
  void Adopt(const Origin& origin, Stream stream, Scope max_scope);
  // Keeps the connection if its last exchange ended cleanly.
  void Return(const Origin& origin, std::unique_ptr<HttpConnection> connection, Scope max_scope);

 private:
  struct Idle {
    std::pair<Origin, Scope> key;
    std::unique_ptr<HttpConnection> connection;
    Clock::time_point since;
  };

  Task<Stream> Reach(const Origin& origin, Scope max_scope, const std::optional<ParentProxy>& proxy);
  Task<std::vector<HostAddress>> LookUp(const Origin& origin);
  Task<Stream> ConnectToAny(std::vector<HostAddress> addresses, uint16_t port);
  Task<Reply> Ask(const Origin& origin, Request request, std::string body);
  void KeepIdle(const Origin& origin, std::unique_ptr<HttpConnection> connection, Scope max_scope);

  Route route_;
  Network* network_;
  DialRules* rules_;
  TlsClient tls_;
  TlsClient registry_tls_;
  std::deque<Idle> idle_;  // Newest first.
};

// `socket` is for TCP, and not blocking.
Task<Stream> ConnectTo(Fd socket, Address address, uint16_t port, std::chrono::seconds timeout);
void SendAtOnce(int socket);

}  // namespace cordon
