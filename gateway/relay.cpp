#include "gateway/relay.h"

#include "common/text.h"
#include "gateway/masker.h"

namespace cordon::gateway {
namespace {

class Relaying {
 public:
  Relaying(Exchange& exchange, Outbound& outbound, ReplyFilter& filter)
      : exchange_(&exchange), outbound_(&outbound), filter_(&filter), masker_(outbound.secrets) {
    outbound.request.headers.Set("Host", outbound.origin.Authority());
    outbound.request.headers.Set("Accept-Encoding", "identity");  // What cannot be read cannot be masked.
  }

  Task<> Run(Dialer& dialer) {
    upstream_ = co_await FromUpstream(origin(), dialer.Take(origin()));
    filter_->OnSending();
    // At once, because a server may answer before it has read the whole request.
    co_await Race(Upload(), Download());
    if (uploaded_) dialer.Return(origin(), std::move(upstream_));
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

    co_await client.stream().AwaitHangUp();
    client_gone_ = true;
    if (filter_->OutlastsClient()) co_await Sleep(limits::kIdle);
  }

  Response Masked(const Response& reply) const {
    const std::string_view coding = reply.headers.Get("content-encoding");
    if (reply.headers.Count("content-encoding") > 1 || reply.status == 101 ||
        (!coding.empty() && !EqualsIgnoringCase(coding, "identity"))) {
      throw UpstreamError(origin(), "replied in an encoding that was not offered");
    }
    Response masked{reply.status, {}, reply.body_size};
    for (const auto& [name, value] : reply.headers.EndToEnd()) {
      // A session cookie is a credential too.
      if (!EqualsIgnoringCase(name, "set-cookie"))
        masked.headers.Add(masker_.MaskWhole(name), masker_.MaskWhole(value));
    }
    return masked;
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
    exchange_->BeginResponse(Masked(head));
    // The first event may be minutes away.
    if (!upstream_->HasUnreadBytes() && !upstream_->HasReadBody()) co_await ToClient("");
    std::string last;
    while (!upstream_->HasReadBody()) {
      const std::string_view piece = co_await FromUpstream(origin(), upstream_->ReadBody());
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
  bool uploaded_ = false;
  bool client_gone_ = false;
};

}  // namespace

Task<> Relay(Exchange& exchange, Dialer& dialer, Outbound& outbound, ReplyFilter& filter) {
  Relaying relaying(exchange, outbound, filter);
  co_await relaying.Run(dialer);
}

}  // namespace cordon::gateway
