#include "gateway/core/relay.h"

#include "common/base/text.h"
#include "common/http/inflater.h"
#include "common/http/tunnel.h"
#include "gateway/core/event_stream.h"
#include "gateway/core/frame_masker.h"
#include "gateway/core/grpc_masker.h"
#include "gateway/core/masker.h"

namespace cordon::gateway {
namespace {

class RelayedExchange : Immovable {
 public:
  RelayedExchange(Exchange& exchange, Services& services, Outbound& outbound, ReplyFilter& filter)
      : exchange_(&exchange),
        upstreams_(&services.upstreams),
        outbound_(&outbound),
        filter_(&filter),
        // No credential is sent over a door's own connection, and git's packets there must not be held back.
        secrets_(outbound.connection ? outbound.secrets
                                     : services.sent_secrets.Of(outbound.origin, outbound.secrets)),
        masker_(secrets_) {
    Headers& headers = outbound.request.headers;
    if (headers.Count("host") == 0) headers.Add("Host", outbound.origin.Authority());
    if (IsVerbatim()) return;
    // A secret cannot be found in a compressed or partial reply.
    headers.Set("Accept-Encoding", "identity");
    if (!outbound.is_egress) return;
    for (const char* name : {"range", "if-range", "request-range", "sec-websocket-extensions",
                             "grpc-accept-encoding", "connect-accept-encoding"})
      headers.Erase(name);
  }

  Task<> Run() {
    // A server that retires an HTTP/2 connection refuses the streams that were on their way.
    for (int tries = 0; tries == 0 || (must_retry_ && tries < kMostTries); ++tries) co_await Attempt();
    if (must_retry_) throw UpstreamError(origin(), StreamRefused().what());
    if (switched_) co_return co_await RelayWebSocket();
    if (uploaded_) upstreams_->Return(origin(), std::move(upstream_), outbound_->max_scope);
    if (client_gone_) Fail(Code::kConnectionFailed, "the client hung up");
  }

 private:
  static constexpr int kMostTries = 5;
  static constexpr size_t kLargestKeptBody = 64 * kKiB;  // For another try.

  HttpVersions Versions() const {
    if (!outbound_->is_egress || outbound_->request.headers.Count("upgrade") > 0) return HttpVersions::kOne;
    if (origin().tls) return HttpVersions::kEither;
    return exchange_->connection() ? HttpVersions::kOne : HttpVersions::kTwo;
  }

  Task<> PrepareForHttp2() {
    // gRPC's servers insist on it.
    if (exchange_->request().headers.Lists("te", "trailers"))
      outbound_->request.headers.Set("te", "trailers");
    const uint64_t size = outbound_->request.body_size.value_or(kLargestKeptBody + 1);
    if (size > kLargestKeptBody || std::exchange(keeps_body_, true) || size == 0) co_return;
    outbound_->body = co_await exchange_->ReadWholeBody(kLargestKeptBody);
  }

  Task<> Attempt() {
    must_retry_ = uploaded_ = false;
    upstream_ = std::move(outbound_->connection);
    if (!upstream_) {
      upstream_ =
          co_await FromUpstream(origin(), upstreams_->Take(origin(), outbound_->max_scope, Versions()));
    }
    if (dynamic_cast<Http2Stream*>(upstream_.get())) co_await PrepareForHttp2();
    filter_->OnSending();
    // Run both concurrently, because a server may answer before it has read the whole request.
    co_await Race(Upload(), Download());
  }

  const Origin& origin() const { return outbound_->origin; }

  // Returns false if the peer has stopped listening.
  static Task<bool> TryWrite(HttpPeer& peer, std::string_view body) {
    try {
      co_await peer.Write(body);
      co_return true;
    } catch (const Error&) {
      co_return false;
    }
  }

  // A failed write is not reported here: Download() gets the reply or the error that explains it.
  Task<> Upload() {
    Downstream& client = exchange_->client();
    const bool streams = outbound_->request.body_size != outbound_->body.size();
    if (streams) co_await exchange_->AcceptBody();
    upstream_->Begin(outbound_->request);
    bool written = co_await TryWrite(*upstream_, outbound_->body);
    if (!keeps_body_ && !outbound_->may_be_resent) FreeBody();
    while (written && streams && !client.HasReadBody()) {
      const std::string_view piece = co_await client.ReadBody();
      written = co_await TryWrite(*upstream_, piece);
    }
    upstream_->End("");
    if (written) uploaded_ = co_await TryWrite(*upstream_, "");

    const bool hung_up = co_await client.AwaitHangUp();
    if (!hung_up) co_return;
    client_gone_ = true;
    if (filter_->ContinuesWithoutClient()) co_await Sleep(limits::kIdle);
  }

  void FreeBody() {
    std::string().swap(outbound_->body);
    outbound_->memory = {};
  }

  bool IsVerbatim() const { return outbound_->is_egress && secrets_.empty(); }

  Headers Masked(const Headers& fields) const {
    Headers masked;
    for (const auto& [name, value] : fields.EndToEnd())
      masked.Add(masker_.MaskWhole(name), masker_.MaskWhole(value));
    return masked;
  }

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
    if (!IsVerbatim() && HasGrpcFraming(reply.headers.Get("content-type")))
      body_masker_ = &grpc_masker_.emplace(secrets_);
    // Only behind a door: elsewhere, an agent might have its own framing reflected around a secret.
    if (!outbound_->is_egress && Lowercase(reply.headers.Get("content-type")).starts_with(kEventStreamType))
      body_masker_ = &event_masker_.emplace(secrets_);

    // A gRPC response that is only trailers has no length either.
    const bool keeps_size = !inflates && !HasGrpcFraming(reply.headers.Get("content-type"));
    Response masked{reply.status, Masked(reply.headers), keeps_size ? reply.body_size : std::nullopt};
    if (!IsVerbatim()) masked.headers.Erase("set-cookie");  // A session is a credential too.
    if (inflates) masked.headers.Erase("content-encoding");
    if (switched_) masked.headers.AskForWebSocket();
    return masked;
  }

  Task<> RelayWebSocket() {
    FrameMasker frames(secrets_);
    const PieceFilter mask = [&](std::string_view piece) {
      return IsVerbatim() ? piece : frames.Feed(piece);
    };
    Stream client = exchange_->TakeOver();
    auto& server = dynamic_cast<HttpConnection&>(*upstream_);
    const std::string from_server = server.TakeUnreadBytes();
    const std::string from_client = exchange_->connection()->TakeUnreadBytes();
    co_await client.Write(mask(from_server));
    co_await server.stream().Write(from_client);
    const PieceFilter none;
    co_await Tunnel(client, server.stream(), none, mask);
  }

  Task<> InflateToClient(std::string_view piece) {
    for (std::string_view plain; !(plain = inflater_->Next(piece)).empty();)
      co_await ToClient(body_masker_->Feed(plain));
  }

  Task<> ToClient(std::string_view body) {
    if (!client_gone_) {
      const bool written = co_await TryWrite(exchange_->client(), body);
      client_gone_ = client_gone_ || !written;
    }
    if (client_gone_ && !filter_->ContinuesWithoutClient())
      Fail(Code::kConnectionFailed, "the client hung up");
  }

  Task<Response> ReadHead() {
    try {
      co_return co_await upstream_->ReadResponse(outbound_->request.method == "HEAD");
    } catch (const StreamRefused& refused) {
      if (refused.wants_http1()) upstreams_->UseHttp1(origin(), outbound_->max_scope);
      if (!keeps_body_) throw;
    }
    must_retry_ = true;
    co_return Response();
  }

  Task<> Download() {
    Response head = co_await FromUpstream(origin(), ReadHead());
    if (must_retry_) co_return;
    filter_->OnHead(head);
    if (uploaded_) FreeBody();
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
      const std::string_view passed = body_masker_->Feed(filter_->OnBody(piece));
      if (upstream_->HasReadBody()) {
        last = passed;  // Held back so that the door records the outcome before the client sees the end.
      } else {
        co_await ToClient(passed);
      }
    }
    last += body_masker_->Feed(filter_->OnEnd());
    last += body_masker_->Finish();
    exchange_->client().SetTrailers(Masked(upstream_->Trailers()));
    exchange_->client().End(last);
    co_await ToClient("");
  }

  Exchange* exchange_;
  Upstreams* upstreams_;
  Outbound* outbound_;
  ReplyFilter* filter_;
  std::vector<std::string> secrets_;
  Masker masker_;
  std::optional<GrpcMasker> grpc_masker_;
  std::optional<EventStreamMasker> event_masker_;
  StreamMasker* body_masker_ = &masker_;
  std::unique_ptr<Upstream> upstream_;
  std::optional<Inflater> inflater_;
  bool keeps_body_ = false;
  bool must_retry_ = false;
  bool switched_ = false;
  bool uploaded_ = false;
  bool client_gone_ = false;
};

}  // namespace

Task<> Relay(Exchange& exchange, Services& services, Outbound& outbound, ReplyFilter& filter) {
  RelayedExchange relayed(exchange, services, outbound, filter);
  co_await relayed.Run();
}

}  // namespace cordon::gateway
