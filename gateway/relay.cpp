#include "gateway/relay.h"

#include "common/text.h"
#include "gateway/masker.h"

namespace cordon::gateway {
namespace {

class Relaying {
 public:
  Relaying(Exchange& exchange, Outbound outbound)
      : exchange_(&exchange), outbound_(std::move(outbound)), masker_(outbound_.secrets) {
    outbound_.request.headers.Set("Host", outbound_.origin.Authority());
    outbound_.request.headers.Set("Accept-Encoding", "identity");  // What cannot be read cannot be masked.
  }

  Task<> Run(Dialer& dialer) {
    upstream_ = co_await FromUpstream(dialer.Take(outbound_.origin));
    if (!exchange_->client().HasReadBody()) co_await exchange_->AcceptBody();
    // At once, because a server may answer before it has read the whole request.
    co_await Race(Upload(), Download());
    if (uploaded_) dialer.Return(outbound_.origin, std::move(upstream_));
  }

 private:
  template <class T>
  Task<T> FromUpstream(Task<T> step) {
    try {
      co_return co_await std::move(step);
    } catch (const Error& error) {
      throw UpstreamError(fmt::format("{}: {}", outbound_.origin.Authority(), error.what()));
    }
  }

  // Returns false if the upstream has stopped listening. Its reply, or its lack of one, will say why.
  Task<bool> TryWrite(std::string_view body) {
    try {
      co_await upstream_->Write(body);
      co_return true;
    } catch (const Error&) {
      co_return false;
    }
  }

  Task<> Upload() {
    HttpConnection& client = exchange_->client();
    upstream_->Begin(outbound_.request);
    bool heard = co_await TryWrite(outbound_.body);
    outbound_.body = std::string();
    while (heard && !client.HasReadBody()) heard = co_await TryWrite(co_await client.ReadBody());
    upstream_->End();
    if (heard) uploaded_ = co_await TryWrite({});
    co_await client.stream().AwaitHangUp();
    Fail("the client hung up");
  }

  Response Masked(const Response& reply) const {
    const std::string_view coding = reply.headers.Get("content-encoding");
    if (reply.headers.Count("content-encoding") > 1 ||
        !(coding.empty() || EqualsIgnoringCase(coding, "identity")) || reply.status == 101) {
      throw UpstreamError(
          fmt::format("{}: replied in an encoding that was not offered", outbound_.origin.Authority()));
    }
    Response masked{reply.status, {}, reply.body_size};
    for (const auto& [name, value] : reply.headers.EndToEnd()) {
      // A session cookie is a credential too.
      if (!EqualsIgnoringCase(name, "set-cookie"))
        masked.headers.Add(masker_.MaskWhole(name), masker_.MaskWhole(value));
    }
    return masked;
  }

  Task<> Download() {
    HttpConnection& client = exchange_->client();
    exchange_->BeginResponse(
        Masked(co_await FromUpstream(upstream_->ReadResponse(outbound_.request.method == "HEAD"))));
    if (!upstream_->HasUnreadBytes()) co_await client.Write();  // The first event may be minutes away.
    while (!upstream_->HasReadBody()) {
      co_await client.Write(masker_.Feed(co_await FromUpstream(upstream_->ReadBody())));
    }
    co_await client.Write(masker_.Finish());
    client.End();
    co_await client.Write();
  }

  Exchange* exchange_;
  Outbound outbound_;
  Masker masker_;
  std::unique_ptr<HttpConnection> upstream_;
  bool uploaded_ = false;
};

}  // namespace

Task<> Relay(Exchange& exchange, Dialer& dialer, Outbound outbound) {
  Relaying relaying(exchange, std::move(outbound));
  co_await relaying.Run(dialer);
}

}  // namespace cordon::gateway
