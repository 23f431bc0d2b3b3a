#include "gateway/core/server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/http/dialer.h"
#include "gateway/core/http2_session.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

Task<bool> ServeOne(HttpConnection& client, const Answerer& answer) {
  std::optional<Request> request;
  std::optional<Reply> error_reply;
  try {
    request = co_await client.ReadRequest();
  } catch (const HttpError& error) {
    error_reply = Reply::Text(error.status(), error.what());
  }
  if (!request && !error_reply) co_return false;

  Exchange exchange(client, std::move(request).value_or(Request()));
  if (error_reply) {
    co_await exchange.Respond(std::move(*error_reply));
    co_return false;
  }
  co_await answer(exchange);
  const bool is_whole = co_await exchange.Finish();
  co_return is_whole&& client.KeepsAlive();
}

}  // namespace

Task<> Acceptor::Run(Fd listener, Handler handler) {
  const Executor executor = co_await asio::this_coro::executor;

  Stream arrivals(executor, std::move(listener), limits::kIdle);
  while (true) {
    co_await arrivals.AwaitReadable();
    Fd socket(accept4(arrivals.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // Bind to the run's link. Otherwise data still queued when the gateway exits would reach the next run
    // that gets this subnet.
    if (!socket || setsockopt(*socket, SOL_SOCKET, SO_BINDTOIFINDEX, &link_index_, sizeof link_index_) < 0)
      continue;
    SendAtOnce(*socket);
    Stream stream(executor, std::move(socket), limits::kIdle);
    if (const auto refusal = CheckLimits()) {
      journal_->Refused("gateway", "a connection", *refusal);
      stream.Abort();
    } else {
      const auto listed = open_.insert(open_.end(), stream);
      Detach(executor, CountWhileOpen(listed, handler(std::move(stream))));
    }
  }
}

std::optional<RefusalCause> Acceptor::CheckLimits() {
  if (const auto now = Clock::now(); now - second_ >= std::chrono::seconds(1)) {
    second_ = now;
    this_second_ = 0;
  }
  if (open_.size() >= limits_->connections) {
    return RefusalCause{
        RefusalCode::kConnectionLimit,
        fmt::format("{} are open; raise the limit with --connections", Count(open_.size(), "connection"))};
  }
  if (++this_second_ <= limits_->connections_per_second) return std::nullopt;
  return RefusalCause{RefusalCode::kConnectionRateLimit,
                      fmt::format("more than {} in a second; raise the limit with --connections-per-second",
                                  Count(limits_->connections_per_second, "connection"))};
}

Task<> Acceptor::CountWhileOpen(std::list<Stream>::iterator stream, Task<> connection) {
  const OnExit closed([&] { open_.erase(stream); });
  co_await std::move(connection);
}

void Acceptor::ResetAll() {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  for (const Stream& stream : open_) std::ignore = connect(stream.fd(), &nowhere, sizeof nowhere);
}

Task<> Acceptor::ServeStream(std::unique_ptr<Http2Stream> stream, Answerer answer) {
  const OnExit closed([this] { --streams_; });
  Exchange exchange(*stream, stream->TakeRequest());
  co_await answer(exchange);
}

Task<> Acceptor::ServeHttp2(Stream stream, Answerer answer) {
  const Executor executor = co_await asio::this_coro::executor;
  const auto take = [this, executor, answer](std::unique_ptr<Http2Stream> request) {
    if (streams_ < limits_->connections) {
      ++streams_;
      Detach(executor, ServeStream(std::move(request), answer));
      return;
    }
    journal_->Refused(
        "gateway", "an HTTP/2 request",
        {RefusalCode::kConnectionLimit,
         fmt::format("{} are open; raise the limit with --connections", Count(streams_, "stream"))});
    request->Dismiss(HttpStatusOf(RefusalCode::kConnectionLimit));
  };
  const auto session = std::make_shared<Http2Session>(executor, std::move(stream), take);
  co_await Http2Session::Run(session);
}

Task<> ServeHttp(Stream stream, Answerer answer) {
  HttpConnection client(std::move(stream));
  try {
    for (bool open = true; open;) open = co_await ServeOne(client, answer);
  } catch (const std::exception&) {
    // Reset the connection, or a truncated body with no length would look complete.
    if (!client.KeepsAlive()) client.stream().Abort();
  }
}

Task<> Router::CloseDoors() {
  for (const auto& [name, door] : doors_) co_await door->Close();
}

Task<> Router::Serve(Exchange& exchange) {
  const std::string_view path = exchange.request().Path();
  const size_t end = std::min(path.find('/', 1), path.size());
  if (const auto door = doors_.find(path.substr(1, end - 1)); path.starts_with('/') && door != doors_.end()) {
    return door->second->Serve(exchange, path.substr(end));
  }
  if (path == "/") return exchange.Respond(Reply::Text(200, "this is your run's gateway"));
  constexpr std::string_view kReason = "the policy enables no such service; --llm and --git enable them";
  journal_->Refused("gateway", fmt::format("{} {}", exchange.request().method, path),
                    {RefusalCode::kNoSuchDoor, std::string(kReason)});
  return exchange.Respond(Reply::Text(404, kReason));
}

}  // namespace cordon::gateway
