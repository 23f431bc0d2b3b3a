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
class UpstreamError : public Error {
 public:
  UpstreamError(const Origin& origin, std::string_view cause)
      : Error(fmt::format("{}: {}", origin.Authority(), cause)) {}
};

// An address is one that the run may not reach.
class AddressRefused : public HttpError {
 public:
  AddressRefused(const std::string& reason, bool is_private)
      : HttpError(403, reason), is_private_(is_private) {}
  // Whether `private = true` would have let it pass.
  bool is_private() const { return is_private_; }

 private:
  bool is_private_;
};

// Blames the upstream for whatever `step` throws.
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

// A gateway's say in what is dialled.
class DialRules : Immovable {
 public:
  virtual ~DialRules() = default;
  // Throws AddressRefused.
  virtual void Check(const Origin& origin, const Address& address, Scope nearest) = 0;
  // Whether this many more bytes may be sent out.
  virtual bool Spend(size_t bytes) = 0;
  // A connection that does not cross the network, if the origin is such a one.
  virtual Fd Detour(const Origin& origin) = 0;
};

// Makes connections to upstreams, and keeps idle ones for the next request.
//
// `nearest` is how near to home an address may be. An upstream that the user named by its URL may be private.
class Dialer {
 public:
  explicit Dialer(Route route, DialRules* rules = nullptr)
      : route_(std::move(route)), rules_(rules), tls_(route_.trusted_certificates) {}

  // For requests of our own. Fetch reads a small reply whole, and throws UpstreamError.
  Task<Answer> Send(const Origin& origin, Request request, std::string_view body);
  Task<Reply> Fetch(const Origin& origin, Request request, std::string body);

  // Bare TCP, whatever the origin says of TLS.
  Task<Stream> Open(Origin origin, Scope nearest);
  Task<std::unique_ptr<HttpConnection>> Take(const Origin& origin, Scope nearest = Scope::kPrivate);
  // Keeps the connection if its last exchange ended cleanly.
  void Return(const Origin& origin, std::unique_ptr<HttpConnection> connection,
              Scope nearest = Scope::kPrivate);

 private:
  struct Idle {
    std::pair<Origin, Scope> key;
    std::unique_ptr<HttpConnection> connection;
    Clock::time_point since;
  };

  Task<Stream> Reach(const Origin& origin, Scope nearest, const std::optional<ParentProxy>& proxy);

  Route route_;
  DialRules* rules_;
  TlsClient tls_;
  std::deque<Idle> idle_;  // Newest first.
};

void SendAtOnce(int socket);

}  // namespace cordon
