#include "common/http/connection.h"

#include <algorithm>

#include "common/http/limits.h"

namespace cordon {
namespace {

constexpr size_t kBufferSize = limits::kHeadBytes + kKiB;

}  // namespace

HttpConnection::HttpConnection(Stream stream)
    : stream_(std::move(stream)),
      buffer_(std::make_unique_for_overwrite<char[]>(kBufferSize)),
      unread_(buffer_.get(), 0) {}

Task<bool> HttpConnection::ReadMore() {
  const size_t kept = unread_.size();
  if (kept == kBufferSize)
    throw HttpError(RefusalCode::kMalformedRequest, "a chunk's header or trailer is too large");
  std::memmove(buffer_.get(), unread_.data(), kept);
  unread_ = {buffer_.get(), kept};
  const size_t added = co_await stream_.ReadSome({buffer_.get() + kept, kBufferSize - kept});
  unread_ = {buffer_.get(), kept + added};
  co_return added > 0;
}

Task<bool> HttpConnection::ReadHead() {
  for (parser_->Parse(unread_); !parser_->HasHead(); parser_->Parse(unread_)) {
    const bool open = co_await ReadMore();
    if (!open) co_return false;
  }
  co_return true;
}

Task<std::optional<Request>> HttpConnection::ReadRequest() {
  Request request;
  parser_ = HttpParser::ForRequest(request);
  const bool arrived = co_await ReadHead();
  if (!arrived) co_return std::nullopt;
  co_return request;
}

Task<Response> HttpConnection::ReadResponse(bool answers_head_request) {
  for (int interim = 0; interim < 16; ++interim) {
    Response response;
    parser_ = HttpParser::ForResponse(response, answers_head_request);
    const bool arrived = co_await ReadHead();
    if (!arrived) Fail(Code::kConnectionFailed, "the connection closed without a reply");
    if (response.status >= 200 || response.status == 101) co_return response;
  }
  Fail(Code::kConnectionFailed, "too many interim replies");
}

Task<std::string_view> HttpConnection::ReadBody() {
  while (!parser_->IsDone()) {
    const std::string_view piece = parser_->Parse(unread_);
    if (!piece.empty() || parser_->IsDone()) co_return piece;
    const bool open = co_await ReadMore();
    if (!open) parser_->ParseEnd();
  }
  co_return std::string_view();
}

Task<std::string> HttpPeer::ReadWholeBody(size_t limit) {
  std::string body;
  body.reserve(std::min(limit, kBufferSize));
  while (!HasReadBody()) {
    const std::string_view piece = co_await ReadBody();
    if (body.size() + piece.size() > limit) {
      throw HttpError(RefusalCode::kRequestTooLarge,
                      fmt::format("the body is larger than {}", FormatSize(limit)));
    }
    body += piece;
  }
  co_return body;
}

void HttpConnection::QueueHeaders(const Headers& headers, bool has_size, BodySize size) {
  for (const auto& [name, value] : headers) queued_.append(name).append(": ").append(value).append("\r\n");
  if (writes_chunks_) queued_ += "Transfer-Encoding: chunked\r\n";
  if (has_size && size) queued_ += fmt::format("Content-Length: {}\r\n", *size);
  queued_ += "\r\n";
}

std::string HttpConnection::TakeUnreadBytes() {
  const auto bytes = std::exchange(unread_, unread_.first(0));
  return {bytes.begin(), bytes.end()};
}

void HttpConnection::AddressToProxy(std::string prefix, Headers headers) {
  target_prefix_ = std::move(prefix);
  proxy_headers_ = std::move(headers);
}

void HttpConnection::Begin(const Request& request) {
  queued_ += fmt::format("{} {}{} HTTP/1.1\r\n", request.method, target_prefix_, request.target);
  for (const auto& [name, value] : proxy_headers_) queued_ += fmt::format("{}: {}\r\n", name, value);
  writes_chunks_ = !request.body_size;
  const bool bodiless = request.body_size == 0 &&
                        (request.method == "GET" || request.method == "HEAD" || request.method == "CONNECT");
  QueueHeaders(request.headers, !bodiless, request.body_size);
}

void HttpConnection::Begin(const Response& response, bool answers_head_request) {
  queued_ += fmt::format("HTTP/1.1 {} {}\r\n", response.status, ReasonPhrase(response.status));
  const bool bodiless = response.status < 200 || response.status == 204 || response.status == 304;
  if (!KeepsAlive() && response.status >= 200) queued_ += "Connection: close\r\n";
  writes_chunks_ = !response.body_size && !bodiless && !answers_head_request && !parser_->IsHttp10();
  QueueHeaders(response.headers, !bodiless, response.body_size);
}

void HttpConnection::End(std::string_view last_of_body) {
  const bool framed = writes_chunks_ && !last_of_body.empty();
  queued_ += framed ? fmt::format("{:x}\r\n{}\r\n", last_of_body.size(), last_of_body) : last_of_body;
  if (std::exchange(writes_chunks_, false)) queued_ += "0\r\n\r\n";
}

Task<> HttpConnection::Write(std::string_view body) {
  // A small body shares a packet with its head or framing. A large one is not worth copying.
  const bool framed = writes_chunks_ && !body.empty();
  if (framed) queued_ += fmt::format("{:x}\r\n", body.size());
  if (body.size() > kBufferSize || queued_.empty()) {
    co_await stream_.Write(queued_);
    queued_.clear();
    co_await stream_.Write(body);
  } else {
    queued_ += body;
  }
  if (framed) queued_ += "\r\n";
  co_await stream_.Write(queued_);
  queued_.clear();
}

}  // namespace cordon
