#include "common/http/dialer.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/http/limits.h"

namespace cordon {
namespace {

using asio::ip::tcp;

Task<Stream> ConnectTo(tcp::endpoint endpoint) {
  Fd socket(
      Check(::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  SendAtOnce(*socket);
  if (connect(*socket, endpoint.data(), static_cast<socklen_t>(endpoint.size())) < 0 &&
      errno != EINPROGRESS) {
    Fail("{}", std::strerror(errno));
  }
  Stream stream(co_await asio::this_coro::executor, std::move(socket), limits::kDial);
  co_await stream.AwaitConnected();
  co_return stream;
}

Task<Stream> Connect(const Origin& origin) {
  tcp::resolver resolver(co_await asio::this_coro::executor);
  boost::system::error_code error;
  const auto addresses = co_await resolver.async_resolve(origin.host, std::to_string(origin.port),
                                                         tcp::resolver::numeric_service,
                                                         asio::redirect_error(asio::use_awaitable, error));
  std::string failure = fmt::format("cannot resolve the name: {}", error.message());
  for (const auto& address : addresses) {
    // A key goes unencrypted only to loopback, whatever the resolver says that "localhost" is.
    if (origin.IsLoopback() && !address.endpoint().address().is_loopback()) continue;
    try {
      co_return co_await ConnectTo(address.endpoint());
    } catch (const Error& cause) {
      failure = cause.what();
    }
  }
  throw Error(failure);
}

}  // namespace

void SendAtOnce(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Task<std::unique_ptr<HttpConnection>> Dialer::Take(const Origin& origin) {
  std::erase_if(idle_, [](const Idle& idle) { return Clock::now() - idle.since > limits::kUpstreamReuse; });
  for (auto idle = idle_.begin();
       (idle = std::ranges::find(idle, idle_.end(), origin, &Idle::origin)) != idle_.end();) {
    auto connection = std::move(idle->connection);
    idle = idle_.erase(idle);
    if (connection->stream().IsQuiet()) co_return connection;
  }

  Stream stream = co_await Connect(origin);
  if (origin.tls) co_await stream.StartTls(tls_.NewSession(origin.host));
  stream.SetIdleLimit(limits::kIdle);
  co_return std::make_unique<HttpConnection>(std::move(stream));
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

void Dialer::Return(const Origin& origin, std::unique_ptr<HttpConnection> connection) {
  if (!connection->HasReadBody() || !connection->KeepsAlive() || connection->HasUnreadBytes()) return;
  idle_.push_front({origin, std::move(connection), Clock::now()});
  if (idle_.size() > limits::kIdleUpstreams) idle_.pop_back();
}

}  // namespace cordon
