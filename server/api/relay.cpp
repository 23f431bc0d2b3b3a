#include "server/api/relay.h"

#include "common/http/tunnel.h"

namespace cordon::server {
namespace {

// A cell of the interpreter may rightly print nothing for hours.
constexpr std::chrono::hours kForwardedIdle{24};

Task<> CopyBody(HttpPeer& from, HttpPeer& to) {
  co_await to.Write("");
  while (!from.HasReadBody()) {
    const std::string_view piece = co_await from.ReadBody();
    if (from.HasReadBody()) {
      to.End(piece);
      co_await to.Write("");
      co_return;
    }
    co_await to.Write(piece);
  }
  to.End("");
  co_await to.Write("");
}

Task<> CarryWebSocket(Exchange& exchange, HttpConnection& next) {
  co_await exchange.client().Write("");
  const std::string early_out = next.TakeUnreadBytes();
  const std::string early_in = exchange.connection()->TakeUnreadBytes();
  Stream outside = exchange.TakeOver();
  co_await outside.Write(early_out);
  co_await next.stream().Write(early_in);
  co_await Tunnel(outside, next.stream());
}

Task<> RelayResponse(Exchange& exchange, HttpConnection& next, const std::function<void(Response&)>& edit) {
  const Response response = co_await next.ReadResponse(exchange.request().method == "HEAD");
  const bool switches = response.status == 101;
  if (switches && !exchange.request().headers.Lists("upgrade", "websocket"))
    Fail(Code::kProtocolError, "the sandbox switched protocols unasked");
  Response outward{response.status, response.headers.EndToEnd(), response.body_size};
  if (switches) outward.headers.AskForWebSocket();
  if (edit) edit(outward);
  exchange.BeginResponse(std::move(outward));
  if (!switches) co_await CopyBody(next, exchange.client());
}

}  // namespace

Request OnwardRequest(const Request& request) {
  Request onward{request.method, request.target, request.headers.EndToEnd(), request.body_size};
  onward.headers.Erase("expect");
  onward.headers.Set("Host", request.headers.Get("host"));
  if (request.headers.Lists("upgrade", "websocket")) onward.headers.AskForWebSocket();
  return onward;
}

Task<> Relay(Exchange& exchange, HttpConnection& next, const Request& onward,
             std::optional<std::string_view> body, std::function<void(Response&)> edit) {
  next.stream().SetIdleLimit(kForwardedIdle);
  next.Begin(onward);
  if (body) {
    next.End(*body);
    co_await next.Write("");
  } else {
    co_await exchange.AcceptBody();
    co_await CopyBody(exchange.client(), next);
  }
  co_await Race(RelayResponse(exchange, next, edit), FailOnHangUp(exchange.client()));
  if (exchange.status() == 101) co_await CarryWebSocket(exchange, next);
}

Task<> FailOnHangUp(Downstream& client) {
  const bool has_hung_up = co_await client.AwaitHangUp();
  if (has_hung_up) Fail(Code::kConnectionFailed, "the client hung up");
}

}  // namespace cordon::server
