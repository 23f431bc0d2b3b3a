#pragma once

#include "common/http/parser.h"
#include "common/http/peer.h"
#include "common/http/stream.h"

namespace cordon {

// HTTP/1.1 over a stream, for either side. It frames every message itself, so that a peer's own framing never
// passes through.
class HttpConnection final : public Downstream, public Upstream {
 public:
  explicit HttpConnection(Stream stream);

  Stream& stream() { return stream_; }

  // Empty if the peer closes between requests.
  Task<std::optional<Request>> ReadRequest();
  Task<Response> ReadResponse(bool answers_head_request) override;
  Task<std::string_view> ReadBody() override;

  bool HasReadBody() const override { return parser_ && parser_->IsDone(); }
  bool KeepsAlive() const { return parser_ && parser_->HasHead() && parser_->KeepsAlive(); }
  bool HasUnreadBytes() const override { return !unread_.empty(); }
  bool HasHungUp() const override { return stream_.HasHungUp(); }
  Task<bool> AwaitHangUp() override { return stream_.AwaitHangUp(); }

  // After a change of protocol.
  std::string TakeUnreadBytes();
  // For a connection to a proxy: what goes before each request's target, and headers to add.
  void AddressToProxy(std::string prefix, Headers headers);

  void Begin(const Request& request) override;
  void Begin(const Response& response, bool answers_head_request) override;
  void End(std::string_view last_of_body) override;
  Task<> Write(std::string_view body) override;

 private:
  Task<bool> ReadMore();
  Task<bool> ReadHead();
  void QueueHeaders(const Headers& headers, bool has_size, BodySize size);

  Stream stream_;
  std::unique_ptr<char[]> buffer_;
  std::span<char> unread_;
  std::unique_ptr<HttpParser> parser_;
  std::string queued_;
  std::string target_prefix_;
  Headers proxy_headers_;
  bool writes_chunks_ = false;
};

}  // namespace cordon
