#include "gateway/core/relay.h"

#include "common/base/text.h"
#include "common/http/tunnel.h"
#include "gateway/core/frame_masker.h"
#include "gateway/core/inflater.h"
#include "gateway/core/masker.h"

namespace cordon::gateway {
namespace {

class Relaying {
 public:
  Relaying(Exchange& exchange, Outbound& outbound, ReplyFilter& filter)
      : exchange_(&exchange), outbound_(&outbound), filter_(&filter), masker_(outbound.secrets) {
    Headers& headers = outbound.request.headers;
    if (headers.Count("host") == 0) headers.Add("Host", outbound.origin.Authority());
    if (IsVerbatim()) return;
    // What cannot be read whole cannot be masked.
    headers.Set("Accept-Encoding", "identity");
    if (!outbound.is_agents_own) return;
    for (const char* name : {"range", "if-range", "request-range", "sec-websocket-extensions"})
      headers.Erase(name);
  }

  Task<> Run(Dialer& dialer) {
    upstream_ = co_await FromUpstream(origin(), dialer.Take(origin(), outbound_->nearest));
    filter_->OnSending();
    // At once, because a server may answer before it has read the whole request.
    co_await Race(Upload(), Download());
    if (switched_) co_return co_await RelayWebSocket();
    if (uploaded_) dialer.Return(origin(), std::move(upstream_), outbound_->nearest);
    if (client_gone_) Fail("the client hung up");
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

  // If the upstream stops listening, its reply, or its lack of one, will say why.
  Task<> Upload() {
    HttpConnection& client = exchange_->client();
    const bool streams = outbound_->request.body_size != outbound_->body.size();
    if (streams) co_await exchange_->AcceptBody();
    upstream_->Begin(outbound_->request);
    bool heard = co_await TryWrite(*upstream_, outbound_->body);
    std::string().swap(outbound_->body);
    outbound_->memory = {};
    while (heard && streams && !client.HasReadBody()) {
      const std::string_view piece = co_await client.ReadBody();
      heard = co_await TryWrite(*upstream_, piece);
    }
    upstream_->End();
    if (heard) uploaded_ = co_await TryWrite(*upstream_, "");

    const bool hung_up = co_await client.stream().AwaitHangUp();
    if (!hung_up) co_return;
    client_gone_ = true;
    if (filter_->OutlastsClient()) co_await Sleep(limits::kIdle);
  }

  bool IsVerbatim() const { return outbound_->is_agents_own && outbound_->secrets.empty(); }

  // Also gets ready for the body that it announces.
  Response ForClient(const Response& reply) {
    switched_ = reply.status == 101;
    const std::string coding = IsVerbatim() ? "" : Lowercase(reply.headers.Get("content-encoding"));
    const bool inflates =
        outbound_->is_agents_own && (coding == "gzip" || coding == "x-gzip" || coding == "deflate");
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
      const bool heard = co_await TryWrite(exchange_->client(), body);
      client_gone_ = client_gone_ || !heard;
    }
    if (client_gone_ && !filter_->OutlastsClient()) Fail("the client hung up");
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
        last = passed;  // So that the door knows the outcome before the client does.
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
  Relaying relaying(exchange, outbound, filter);
  co_await relaying.Run(dialer);
}

}  // namespace cordon::gateway
