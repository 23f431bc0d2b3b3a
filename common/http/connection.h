#pragma once

#include "common/http/parser.h"
#include "common/http/stream.h"

namespace cordon {

// HTTP/1.1 over a stream, for either side. It frames every message itself, so that a peer's own framing never
// passes through.
class HttpConnection {
 public:
  explicit HttpConnection(Stream stream);

  Stream& stream() { return stream_; }

  // Empty if the peer closes between requests.
  Task<std::optional<Request>> ReadRequest();
  // AccessControl over interim responses.
  Task<Response> ReadResponse(bool answers_head_request);
  // The next piece of the body, valid until the next read. Empty at the end.
  Task<std::string_view> ReadBody();
  // Throws HttpError(413) past `limit`.
  Task<std::string> ReadWholeBody(size_t limit);

  bool HasReadBody() const { return parser_ && parser_->IsDone(); }
  bool KeepsAlive() const { return parser_ && parser_->HasHead() && parser_->KeepsAlive(); }
  bool HasUnreadBytes() const { return !unread_.empty(); }

  // After a change of protocol.
  std::string TakeUnreadBytes();
  // For a connection to a proxy: what goes before each request's target, and headers to add.
  void AddressToProxy(std::string prefix, Headers headers);

  // These three only queue.
  void Begin(const Request& request);
  void Begin(const Response& response, bool answers_head_request);
  void End(std::string_view last_of_body = {});
  // Sends what is queued, then `body`.
  Task<> Write(std::string_view body = {});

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
