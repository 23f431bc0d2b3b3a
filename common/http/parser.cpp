#include "common/http/parser.h"

#include <utility>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "common/base/text.h"
#include "common/http/limits.h"

namespace cordon {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

template <class Head>
class BeastParser final : public HttpParser, private http::basic_parser<std::is_same_v<Head, Request>> {
 public:
  BeastParser(Head& head, bool has_no_body) : head_(&head) {
    this->header_limit(limits::kHeadBytes);
    this->body_limit(std::numeric_limits<uint64_t>::max());  // Each door has its own.
    this->skip(has_no_body);
  }

  std::string_view Parse(std::span<char>& input) override {
    body_ = input.first(0);
    // Beast 1.81 asserts if it is twice shown only part of "0\r\n\r\n", and no chunked body is shorter than
    // that.
    if (input.empty() || (HasHead() && this->chunked() && !has_had_chunk_ && input.size() < 5)) return {};
    this->eager(HasHead());
    error_code error;
    input = input.subspan(this->put(boost::asio::const_buffer(input.data(), input.size()), error));
    if (error == http::error::header_limit)
      throw HttpError(431, RefusalCode::kRequestTooLarge, "the headers are larger than 64KiB");
    if (error && error != http::error::need_more)
      throw HttpError(RefusalCode::kMalformedRequest, "malformed HTTP: " + error.message());
    return {body_.data(), body_.size()};
  }

  void ParseEnd() override {
    error_code error;
    if (HasHead()) this->put_eof(error);
    if (!IsDone())
      throw HttpError(RefusalCode::kMalformedRequest, "the connection closed before the message ended");
  }

  bool HasHead() const override { return head_ == nullptr; }
  bool IsDone() const override { return this->is_done(); }
  bool KeepsAlive() const override { return this->keep_alive() && !is_http_10_; }
  bool IsHttp10() const override { return is_http_10_; }

 private:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version,
                       error_code& /*error*/) override {
    is_http_10_ = version == 10;
    if constexpr (std::is_same_v<Head, Request>) *head_ = {std::string(method), std::string(target)};
  }

  void on_response_impl(int status, Text /*reason*/, int version, error_code& /*error*/) override {
    is_http_10_ = version == 10;
    if constexpr (std::is_same_v<Head, Response>) *head_ = {status};
  }

  void on_field_impl(http::field /*field*/, Text name, Text value, error_code& /*error*/) override {
    if (HasHead()) return;  // A trailer: it would arrive after the head has been judged.
    if (head_->headers.size() == limits::kHeaderFields)
      throw HttpError(431, RefusalCode::kRequestTooLarge, "there are too many headers");
    head_->headers.Add(name, value);
  }

  void on_header_impl(error_code& /*error*/) override {
    Head& head = *std::exchange(head_, nullptr);
    const size_t codings = head.headers.Count("transfer-encoding");
    const bool plainly_chunked =
        EqualsIgnoringCase(head.headers.Get("transfer-encoding"), "chunked") && !is_http_10_;
    if (codings + head.headers.Count("content-length") > 1 || (codings == 1 && !plainly_chunked) ||
        head.headers.Get("content-length").contains(',') || head.headers.Count("host") > 1) {
      throw HttpError(RefusalCode::kMalformedRequest, "the message's length or host is ambiguous");
    }
    if (const auto length = this->content_length()) {
      head.body_size = *length;
    } else if (!IsDone()) {
      head.body_size = std::nullopt;
    }
  }

  size_t on_body_impl(Text bytes, error_code& /*error*/) override {
    std::memmove(body_.data() + body_.size(), bytes.data(), bytes.size());
    body_ = {body_.data(), body_.size() + bytes.size()};
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, error_code& /*error*/) override {
    has_had_chunk_ = true;
  }
  void on_finish_impl(error_code& /*error*/) override {}

  Head* head_;  // Until it is complete.
  std::span<char> body_;
  bool is_http_10_ = false;
  bool has_had_chunk_ = false;
};

}  // namespace

std::unique_ptr<HttpParser> HttpParser::ForRequest(Request& head) {
  return std::make_unique<BeastParser<Request>>(head, false);
}

std::unique_ptr<HttpParser> HttpParser::ForResponse(Response& head, bool answers_head_request) {
  return std::make_unique<BeastParser<Response>>(head, answers_head_request);
}

std::string_view ReasonPhrase(int status) {
  const auto known = http::int_to_status(status);
  return known == http::status::unknown ? "Status" : http::obsolete_reason(known);
}

}  // namespace cordon
