#include "common/http/dialer.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include <boost/asio/this_coro.hpp>

#include "common/base/text.h"
#include "common/http/limits.h"
#include "common/policy/rules.h"
#include "common/sys/files.h"

namespace cordon {
namespace {

int StartConnecting(int socket, const Address& address, uint16_t port) {
  if (const auto short_form = address.AsIpv4()) {
    const sockaddr_in peer{AF_INET, htons(port), {htonl(*short_form)}};
    return connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof peer);
  }
  sockaddr_in6 peer{AF_INET6, htons(port)};
  std::memcpy(&peer.sin6_addr, address.bytes.data(), address.bytes.size());
  return connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof peer);
}

Headers LoginTo(const ParentProxy& proxy) {
  Headers headers;
  if (!proxy.login.empty()) headers.Add("Proxy-Authorization", "Basic " + Base64(proxy.login));
  return headers;
}

// Reads no further than the proxy's reply, as the server may be the first to speak.
Task<> AskForTunnel(Stream& stream, const ParentProxy& proxy, const Origin& origin) {
  Request request;
  request.method = "CONNECT";
  request.target = Destination{origin.host, origin.port}.ToString();
  request.headers = LoginTo(proxy);
  request.headers.Add("Host", request.target);
  HttpConnection connection(stream);
  connection.Begin(request);
  co_await connection.Write("");

  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    const size_t size = co_await stream.ReadSome({&byte, 1});
    if (size == 0 || head.size() > limits::kHeadBytes)
      Fail(Code::kConnectionFailed, "the proxy {} did not answer", proxy.origin.Authority());
  }
  Response reply;
  std::span<char> unread = head;
  HttpParser::ForResponse(reply, true)->Parse(unread);
  if (reply.status / 100 != 2) {
    Fail(Code::kConnectionFailed, "the proxy {} answered {}; see HTTPS_PROXY and NO_PROXY",
         proxy.origin.Authority(), reply.status);
  }
}

}  // namespace

Task<Stream> ConnectTo(Fd socket, Address address, uint16_t port, std::chrono::seconds timeout) {
  SendAtOnce(*socket);
  if (StartConnecting(*socket, address, port) < 0 && errno != EINPROGRESS)
    Fail(Code::kConnectionFailed, "{}", std::strerror(errno));
  Stream stream(co_await asio::this_coro::executor, std::move(socket), timeout);
  co_await stream.AwaitConnected();
  stream.SetIdleLimit(limits::kDial);
  co_return stream;
}

void SendAtOnce(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Task<std::vector<HostAddress>> Dialer::LookUp(const Origin& origin) {
  auto addresses = co_await network_->LookUp(origin.host);
  // A key goes unencrypted only to loopback, whatever the resolver says that "localhost" is.
  std::erase_if(addresses, [&](const HostAddress& found) {
    const auto address = Address::Parse(found.address);
    return !address || (origin.IsLoopback() && !Origin{.host = address->ToString()}.IsLoopback());
  });
  co_return addresses;
}

Task<Stream> Dialer::ConnectToAny(std::vector<HostAddress> addresses, uint16_t port) {
  std::string failure = "the name does not resolve";
  for (const HostAddress& found : addresses) {
    try {
      const Address address = Address::Parse(found.address).value();
      Fd socket = co_await network_->OpenSocket(!address.AsIpv4());
      co_return co_await ConnectTo(std::move(socket), address, port,
                                   &found == &addresses.back() ? limits::kDial : limits::kDial / 4);
    } catch (const Error& cause) {
      failure = cause.what();
    }
  }
  throw Error(Code::kConnectionFailed, failure);
}

// Connects to the origin, or to the proxy that will. A name that only the proxy can resolve is left to it.
Task<Stream> Dialer::Reach(const Origin& origin, Scope max_scope, const std::optional<ParentProxy>& proxy) {
  auto addresses = co_await LookUp(origin);
  for (const HostAddress& address : addresses) {
    if (rules_) rules_->Check(origin, address, max_scope);
  }
  if (proxy) addresses = co_await LookUp(proxy->origin);
  try {
    Stream stream = co_await ConnectToAny(std::move(addresses), proxy ? proxy->origin.port : origin.port);
    if (rules_) stream.SetWriteLimiter([this](size_t bytes) { return rules_->CountUpload(bytes); });
    co_return stream;
  } catch (const Error& error) {
    if (!proxy) throw;
    Fail(Code::kConnectionFailed, "the proxy {}: {}", proxy->origin.Authority(), error.what());
  }
}

Task<Stream> Dialer::Open(Origin origin, Scope max_scope) {
  const Executor executor = co_await asio::this_coro::executor;
  if (Fd to_run = rules_ ? rules_->ConnectToRun(origin) : Fd())
    co_return Stream(executor, std::move(to_run), limits::kDial);
  origin.tls = true;
  const auto proxy = ParentProxy::For(route_, origin);
  Stream stream = co_await Reach(origin, max_scope, proxy);
  if (proxy) co_await AskForTunnel(stream, *proxy, origin);
  co_return stream;
}

std::unique_ptr<HttpConnection> Dialer::TakeIdle(const Origin& origin, Scope max_scope) {
  std::erase_if(idle_, [](const Idle& idle) { return Clock::now() - idle.since > limits::kUpstreamReuse; });
  const std::pair key(origin, max_scope);
  for (auto idle = idle_.begin();
       (idle = std::ranges::find(idle, idle_.end(), key, &Idle::key)) != idle_.end();) {
    auto connection = std::move(idle->connection);
    idle = idle_.erase(idle);
    if (connection->stream().IsQuiet()) return connection;
  }
  return nullptr;
}

Task<std::unique_ptr<HttpConnection>> Dialer::Connect(const Origin& origin, Scope max_scope,
                                                      bool offers_http2) {
  // Proxies open no tunnel to port 80, so plain HTTP is addressed to them.
  const bool is_plain = !origin.tls && !IsInternal(origin.host);
  const auto proxy = is_plain ? ParentProxy::For(route_, origin) : std::nullopt;
  auto dial = is_plain ? Reach(origin, max_scope, proxy) : Open(origin, max_scope);
  Stream stream = co_await std::move(dial);
  TlsClient& tls = std::ranges::count(route_.registries, origin.host) > 0 ? registry_tls_ : tls_;
  if (origin.tls) co_await stream.StartTls(tls.NewSession(origin.host, offers_http2));
  stream.SetIdleLimit(limits::kIdle);
  auto connection = std::make_unique<HttpConnection>(std::move(stream));
  if (proxy) connection->AddressToProxy(Url{origin}.ToString(), LoginTo(*proxy));
  co_return connection;
}

Task<Reply> Dialer::Ask(const Origin& origin, Request request, std::string body) {
  request.headers.Set("Host", origin.Authority());
  request.body_size = body.size();
  auto connection = TakeIdle(origin, Scope::kPrivate);
  if (!connection) connection = co_await Connect(origin, Scope::kPrivate);
  connection->Begin(request);
  co_await connection->Write(body);
  Response head = co_await connection->ReadResponse(false);
  Reply reply{head.status, std::move(head.headers)};
  reply.body = co_await connection->ReadWholeBody(4 * kMiB);
  Return(origin, std::move(connection), Scope::kPrivate);
  co_return reply;
}

Task<Reply> Dialer::Fetch(const Origin& origin, Request request, std::string body) {
  return FromUpstream(origin, Ask(origin, std::move(request), std::move(body)));
}

void Dialer::Adopt(const Origin& origin, Stream stream, Scope max_scope) {
  stream.SetIdleLimit(limits::kIdle);
  KeepIdle(origin, std::make_unique<HttpConnection>(std::move(stream)), max_scope);
}

void Dialer::Return(const Origin& origin, std::unique_ptr<HttpConnection> connection, Scope max_scope) {
  if (connection->HasReadBody() && connection->KeepsAlive() && !connection->HasUnreadBytes())
    KeepIdle(origin, std::move(connection), max_scope);
}

void Dialer::KeepIdle(const Origin& origin, std::unique_ptr<HttpConnection> connection, Scope max_scope) {
  idle_.push_front({{origin, max_scope}, std::move(connection), Clock::now()});
  if (idle_.size() > limits::kIdleUpstreams) idle_.pop_back();
}

}  // namespace cordon
