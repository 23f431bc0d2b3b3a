#include "gateway/core/relay.h"

#include "common/base/text.h"
#include "common/http/tunnel.h"
#include "gateway/core/frame_masker.h"
#include "gateway/core/inflater.h"
#include "gateway/core/masker.h"

namespace cordon::gateway {
namespace {

class RelayedExchange {
 public:
  RelayedExchange(Exchange& exchange, Outbound& outbound, ReplyFilter& filter)
      : exchange_(&exchange), outbound_(&outbound), filter_(&filter), masker_(outbound.secrets) {
    Headers& headers = outbound.request.headers;
    if (headers.Count("host") == 0) headers.Add("Host", outbound.origin.Authority());
    if (IsVerbatim()) return;
    // A secret cannot be found in a compressed or partial reply.
    headers.Set("Accept-Encoding", "identity");
    if (!outbound.is_egress) return;
    for (const char* name : {"range", "if-range", "request-range", "sec-websocket-extensions"})
      headers.Erase(name);
  }

  Task<> Run(Dialer& dialer) {
    upstream_ = co_await FromUpstream(origin(), dialer.Take(origin(), outbound_->max_scope));
    filter_->OnSending();
    // Run both concurrently, because a server may answer before it has read the whole request.
    co_await Race(Upload(), Download());
    if (switched_) co_return co_await RelayWebSocket();
    if (uploaded_) dialer.Return(origin(), std::move(upstream_), outbound_->max_scope);
    if (client_gone_) Fail(Code::kConnectionFailed, "the client hung up");
  }

 private:
  const Origin& origin() const { return outbound_->origin; }

  // Returns false if the peer has stopped listening.
  static Task<bool> TryWrite(HttpConnection& peer, std::string_view body) {
    try {
      co_await peer.Write(body);
      co_return true;
    } catch (const Error&) {
      co_return false;
    }
  }

  // A failed write is not reported here: Download() gets the reply or the error that explains it.
  Task<> Upload() {
    HttpConnection& client = exchange_->client();
    const bool streams = outbound_->request.body_size != outbound_->body.size();
    if (streams) co_await exchange_->AcceptBody();
    upstream_->Begin(outbound_->request);
    bool written = co_await TryWrite(*upstream_, outbound_->body);
    std::string().swap(outbound_->body);
    outbound_->memory = {};
    while (written && streams && !client.HasReadBody()) {
      const std::string_view piece = co_await client.ReadBody();
      written = co_await TryWrite(*upstream_, piece);
    }
    upstream_->End();
    if (written) uploaded_ = co_await TryWrite(*upstream_, "");

    const bool hung_up = co_await client.stream().AwaitHangUp();
    if (!hung_up) co_return;
    client_gone_ = true;
    if (filter_->ContinuesWithoutClient()) co_await Sleep(limits::kIdle);
  }

  bool IsVerbatim() const { return outbound_->is_egress && outbound_->secrets.empty(); }

  // Returns the masked head, and sets up decompression if the body needs it.
  Response ForClient(const Response& reply) {
    switched_ = reply.status == 101;
    const std::string coding = IsVerbatim() ? "" : Lowercase(reply.headers.Get("content-encoding"));
    const bool inflates =
        outbound_->is_egress && (coding == "gzip" || coding == "x-gzip" || coding == "deflate");
    const bool is_readable = (coding.empty() || coding == "identity" || inflates) &&
                             reply.headers.Count("content-encoding") < 2 &&
                             reply.headers.Count("sec-websocket-extensions") == 0;
    if ((!is_readable && !IsVerbatim()) || (switched_ && outbound_->request.headers.Count("upgrade") == 0)) {
      throw UpstreamError(origin(), "replied in an encoding that was not offered");
    }
    if (inflates) inflater_.emplace();

    Response masked{reply.status, {}, inflates ? std::nullopt : reply.body_size};
    for (const auto& [name, value] : reply.headers.EndToEnd())
      masked.headers.Add(masker_.MaskWhole(name), masker_.MaskWhole(value));
    if (!IsVerbatim()) masked.headers.Erase("set-cookie");  // A session is a credential too.
    if (inflates) masked.headers.Erase("content-encoding");
    if (switched_) masked.headers.AskForWebSocket();
    return masked;
  }

  Task<> RelayWebSocket() {
    FrameMasker frames(outbound_->secrets);
    const PieceFilter mask = [&](std::string_view piece) {
      return IsVerbatim() ? piece : frames.Feed(piece);
    };
    Stream client = exchange_->TakeOver();
    const std::string from_server = upstream_->TakeUnreadBytes();
    const std::string from_client = exchange_->client().TakeUnreadBytes();
    co_await client.Write(mask(from_server));
    co_await upstream_->stream().Write(from_client);
    const PieceFilter none;
    co_await Tunnel(client, upstream_->stream(), none, mask);
  }

  Task<> InflateToClient(std::string_view piece) {
    for (std::string_view plain; !(plain = inflater_->Next(piece)).empty();)
      co_await ToClient(masker_.Feed(plain));
  }

  Task<> ToClient(std::string_view body) {
    if (!client_gone_) {
      const bool written = co_await TryWrite(exchange_->client(), body);
      client_gone_ = client_gone_ || !written;
    }
    if (client_gone_ && !filter_->ContinuesWithoutClient())
      Fail(Code::kConnectionFailed, "the client hung up");
  }

  Task<> Download() {
    Response head =
        co_await FromUpstream(origin(), upstream_->ReadResponse(outbound_->request.method == "HEAD"));
    filter_->OnHead(head);
    exchange_->BeginResponse(ForClient(head));
    // The first event may be minutes away.
    if (!upstream_->HasUnreadBytes() && !upstream_->HasReadBody()) co_await ToClient("");
    std::string last;
    while (!upstream_->HasReadBody()) {
      const std::string_view piece = co_await FromUpstream(origin(), upstream_->ReadBody());
      if (inflater_) {
        co_await InflateToClient(piece);
        continue;
      }
      const OnExit gone([&] { filter_->OnPassed(piece); });
      const std::string_view passed = masker_.Feed(filter_->OnBody(piece));
      if (upstream_->HasReadBody()) {
        last = passed;  // Held back so that the door records the outcome before the client sees the end.
      } else {
        co_await ToClient(passed);
      }
    }
    last += masker_.Feed(filter_->OnEnd());
    last += masker_.Finish();
    exchange_->client().End(last);
    co_await ToClient("");
  }

  Exchange* exchange_;
  Outbound* outbound_;
  ReplyFilter* filter_;
  Masker masker_;
  std::unique_ptr<HttpConnection> upstream_;
  std::optional<Inflater> inflater_;
  bool switched_ = false;
  bool uploaded_ = false;
  bool client_gone_ = false;
};

}  // namespace

Task<> Relay(Exchange& exchange, Dialer& dialer, Outbound& outbound, ReplyFilter& filter) {
  RelayedExchange relayed(exchange, outbound, filter);
  co_await relayed.Run(dialer);
}

}  // namespace cordon::gateway
