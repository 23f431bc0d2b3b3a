#include "common/http/dialer.h"

#include <sys/socket.h>

#include <algorithm>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/base/text.h"
#include "common/http/limits.h"
#include "common/policy/rules.h"
#include "common/sys/files.h"

namespace cordon {
namespace {

using asio::ip::tcp;

Task<Stream> ConnectTo(tcp::endpoint endpoint, std::chrono::seconds timeout) {
  Fd socket(
      Check(::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  SendAtOnce(*socket);
  if (connect(*socket, endpoint.data(), static_cast<socklen_t>(endpoint.size())) < 0 &&
      errno != EINPROGRESS) {
    Fail(Code::kConnectionFailed, "{}", std::strerror(errno));
  }
  Stream stream(co_await asio::this_coro::executor, std::move(socket), timeout);
  co_await stream.AwaitConnected();
  stream.SetIdleLimit(limits::kDial);
  co_return stream;
}

Task<std::vector<tcp::endpoint>> Resolve(const Origin& origin) {
  tcp::resolver resolver(co_await asio::this_coro::executor);
  boost::system::error_code error;
  const auto found = co_await resolver.async_resolve(origin.host, std::to_string(origin.port),
                                                     tcp::resolver::numeric_service,
                                                     asio::redirect_error(asio::use_awaitable, error));
  std::vector<tcp::endpoint> endpoints(found.begin(), found.end());
  // A key goes unencrypted only to loopback, whatever the resolver says that "localhost" is.
  std::erase_if(endpoints, [&](const tcp::endpoint& endpoint) {
    return origin.IsLoopback() && !endpoint.address().is_loopback();
  });
  co_return endpoints;
}

Task<Stream> ConnectToAny(std::vector<tcp::endpoint> endpoints) {
  std::string failure = "the name does not resolve";
  for (const auto& endpoint : endpoints) {
    try {
      co_return co_await ConnectTo(endpoint,
                                   &endpoint == &endpoints.back() ? limits::kDial : limits::kDial / 4);
    } catch (const Error& cause) {
      failure = cause.what();
    }
  }
  throw Error(Code::kConnectionFailed, failure);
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
  co_await connection.Write();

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

void SendAtOnce(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

// Connects to the origin, or to the proxy that will. A name that only the proxy can resolve is left to it.
Task<Stream> Dialer::Reach(const Origin& origin, Scope max_scope, const std::optional<ParentProxy>& proxy) {
  auto endpoints = co_await Resolve(origin);
  for (const auto& endpoint : endpoints) {
    const std::string address = endpoint.address().to_string();
    if (rules_)
      rules_->Check(origin, Address::Parse(address.substr(0, address.find('%'))).value(), max_scope);
  }
  if (proxy) endpoints = co_await Resolve(proxy->origin);
  try {
    Stream stream = co_await ConnectToAny(std::move(endpoints));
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

Task<std::unique_ptr<HttpConnection>> Dialer::Take(const Origin& origin, Scope max_scope) {
  std::erase_if(idle_, [](const Idle& idle) { return Clock::now() - idle.since > limits::kUpstreamReuse; });
  const std::pair key(origin, max_scope);
  for (auto idle = idle_.begin();
       (idle = std::ranges::find(idle, idle_.end(), key, &Idle::key)) != idle_.end();) {
    auto connection = std::move(idle->connection);
    idle = idle_.erase(idle);
    if (connection->stream().IsQuiet()) co_return connection;
  }
  // Proxies open no tunnel to port 80, so plain HTTP is addressed to them.
  const bool is_plain = !origin.tls && !IsInternal(origin.host);
  const auto proxy = is_plain ? ParentProxy::For(route_, origin) : std::nullopt;
  auto dial = is_plain ? Reach(origin, max_scope, proxy) : Open(origin, max_scope);
  Stream stream = co_await std::move(dial);
  if (origin.tls) co_await stream.StartTls(tls_.NewSession(origin.host));
  stream.SetIdleLimit(limits::kIdle);
  auto connection = std::make_unique<HttpConnection>(std::move(stream));
  if (proxy) connection->AddressToProxy(Url{origin}.ToString(), LoginTo(*proxy));
  co_return connection;
}

Task<Answer> Dialer::Send(const Origin& origin, Request request, std::string_view body) {
  request.headers.Set("Host", origin.Authority());
  request.body_size = body.size();
  Answer answer;
  answer.connection = co_await Take(origin);
  answer.connection->Begin(request);
  co_await answer.connection->Write(body);
  answer.head = co_await answer.connection->ReadResponse(false);
  co_return answer;
}

Task<Reply> Dialer::Fetch(const Origin& origin, Request request, std::string body) {
  Answer answer = co_await FromUpstream(origin, Send(origin, std::move(request), body));
  Reply reply{answer.head.status, std::move(answer.head.headers)};
  reply.body = co_await FromUpstream(origin, answer.connection->ReadWholeBody(4 * kMiB));
  Return(origin, std::move(answer.connection));
  co_return reply;
}

void Dialer::Return(const Origin& origin, std::unique_ptr<HttpConnection> connection, Scope max_scope) {
  if (!connection->HasReadBody() || !connection->KeepsAlive() || connection->HasUnreadBytes()) return;
  idle_.push_front({{origin, max_scope}, std::move(connection), Clock::now()});
  if (idle_.size() > limits::kIdleUpstreams) idle_.pop_back();
}

}  // namespace cordon
