#include "gateway/core/http2_stream.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>

#include <boost/asio/this_coro.hpp>

#include "common/base/text.h"
#include "gateway/core/http2_session.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

// No field is indexed: how well a guess compresses beside a secret would tell the agent about the secret.
template <class Fields>
std::vector<nghttp2_nv> NameValuePairs(const Fields& fields) {
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  std::vector<nghttp2_nv> pairs;
  pairs.reserve(fields.size());
  for (const auto& [name, value] : fields)
    pairs.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NO_INDEX});
  return pairs;
}

}  // namespace

struct Http2Stream::BodySource {
  static ssize_t Read(nghttp2_session* session, int32_t id, uint8_t* buffer, size_t room, uint32_t* flags,
                      nghttp2_data_source* /*source*/, void* /*owner*/) {
    auto* stream = static_cast<Http2Stream*>(nghttp2_session_get_stream_user_data(session, id));
    if (!stream) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const size_t size = stream->outgoing_.copy(reinterpret_cast<char*>(buffer), room, stream->sent_);
    stream->sent_ += size;
    if (stream->sent_ < stream->outgoing_.size()) return static_cast<ssize_t>(size);

    stream->outgoing_.clear();
    stream->sent_ = 0;
    stream->changed_.Notify();
    if (!stream->is_ending_) return size > 0 ? static_cast<ssize_t>(size) : ssize_t{NGHTTP2_ERR_DEFERRED};
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (const auto trailers = NameValuePairs(stream->trailers_out_); !trailers.empty()) {
      *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
      nghttp2_submit_trailer(session, id, trailers.data(), trailers.size());
    }
    return static_cast<ssize_t>(size);
  }
};

Http2Stream::Http2Stream(std::shared_ptr<Http2Session> session, int32_t id)
    : session_(std::move(session)), id_(id), changed_(session_->executor_) {
  session_->streams_.insert(this);
}

Http2Stream::~Http2Stream() {
  if (id_ > 0) nghttp2_session_set_stream_user_data(session_->session_, id_, nullptr);
  if (id_ > 0 && !close_code_ && !is_dismissed_) {
    // After a whole response, this only tells the client that it need send no more.
    const uint32_t as_server = has_sent_end_ ? NGHTTP2_NO_ERROR : NGHTTP2_INTERNAL_ERROR;
    nghttp2_submit_rst_stream(session_->session_, NGHTTP2_FLAG_NONE, id_,
                              session_->on_request_ ? as_server : uint32_t{NGHTTP2_CANCEL});
  }
  wide_streams_ -= is_wide_ ? 1 : 0;
  session_->Forget(*this);
}

void Http2Stream::OnField(std::string_view name, std::string_view value) {
  field_bytes_ += name.size() + value.size();
  Headers& fields = has_head_ ? trailers_in_ : head_in_;
  if (field_bytes_ > limits::kHeadBytes || fields.size() == limits::kHeaderFields)
    Fail(Code::kProtocolError, "the headers are too large");
  if (name.starts_with(':')) {
    pseudo_in_.Add(name.substr(1), value);
  } else if (name == "cookie" && fields.Count(name) > 0) {  // HTTP/1.1 allows only one.
    fields.Set(name, fmt::format("{}; {}", fields.Get(name), value));
  } else {
    fields.Add(name, value);
  }
}

void Http2Stream::OnFrame(bool is_headers, bool ends_stream) {
  if (is_headers && !has_head_) {
    has_head_ = !pseudo_in_.Get("status").starts_with('1');
    head_ended_stream_ = ends_stream;
    if (!has_head_) pseudo_in_ = head_in_ = {};  // An interim response.
  }
  has_received_end_ = ends_stream;
  changed_.Notify();
}

void Http2Stream::OnData(std::string_view bytes) {
  incoming_ += bytes;
  changed_.Notify();
}

void Http2Stream::OnSent(bool ends_stream) {
  has_sent_head_ = true;
  has_sent_end_ = ends_stream;
  if (ends_stream) changed_.Notify();
}

// A request that never left can be tried again.
void Http2Stream::OnConnectionClosed() {
  OnClose(session_->on_request_ || has_sent_head_ ? NGHTTP2_CONNECT_ERROR : NGHTTP2_REFUSED_STREAM);
}

void Http2Stream::OnClose(uint32_t code) {
  if (!close_code_) close_code_ = code;
  changed_.Notify();
}

void Http2Stream::FailAsClosed() const {
  if (close_code_ == NGHTTP2_REFUSED_STREAM || close_code_ == NGHTTP2_HTTP_1_1_REQUIRED)
    throw StreamRefused(close_code_ == NGHTTP2_HTTP_1_1_REQUIRED);
  if (close_code_ == NGHTTP2_CONNECT_ERROR) Fail(Code::kConnectionFailed, "the connection closed");
  Fail(Code::kConnectionFailed, "the stream was reset with {}",
       nghttp2_http2_strerror(close_code_.value_or(0)));
}

// nghttp2 has checked the number, and holds the body to it.
BodySize Http2Stream::IncomingSize() const {
  if (head_in_.Count("content-length") > 0)
    return std::strtoull(std::string(head_in_.Get("content-length")).c_str(), nullptr, 10);
  return head_ended_stream_ ? BodySize(0) : std::nullopt;
}

Request Http2Stream::TakeRequest() {
  const BodySize size = IncomingSize();
  Request request{std::string(pseudo_in_.Get("method")), std::string(pseudo_in_.Get("path")),
                  std::move(head_in_), size};
  if (pseudo_in_.Count("authority") > 0) request.headers.Set("host", pseudo_in_.Get("authority"));
  const auto ends_word = [](unsigned char byte) { return byte <= ' ' || byte == 0x7f; };
  if (!IsMadeOf(request.method, "-_") || std::ranges::any_of(request.target, ends_word))
    throw HttpError(RefusalCode::kMalformedRequest, "the method or the path is malformed");
  return request;
}

Task<Response> Http2Stream::ReadResponse(bool /*answers_head_request*/) {
  while (!has_head_ && !close_code_) co_await changed_.Wait();
  if (!has_head_) FailAsClosed();
  co_return Response{static_cast<int>(ParseCount(pseudo_in_.Get("status"))), head_in_, IncomingSize()};
}

Task<std::string_view> Http2Stream::ReadBody() {
  while (incoming_.empty() && !has_received_end_ && !close_code_) co_await changed_.Wait();
  if (incoming_.empty() && !has_received_end_) FailAsClosed();
  piece_.clear();
  piece_.swap(incoming_);
  if (has_received_end_ || close_code_) co_return piece_;

  nghttp2_session_consume_stream(session_->session_, id_, piece_.size());
  received_ += piece_.size();
  if (received_ >= limits::kHttp2Window && !is_wide_ && wide_streams_ < limits::kWideHttp2Streams) {
    is_wide_ = true;
    ++wide_streams_;
    nghttp2_session_set_local_window_size(session_->session_, NGHTTP2_FLAG_NONE, id_,
                                          limits::kWideHttp2Window);
  }
  session_->has_output_.Notify();
  co_return piece_;
}

Task<bool> Http2Stream::AwaitHangUp() {
  const asio::cancellation_state state = co_await asio::this_coro::cancellation_state;
  while (!HasHungUp() && state.cancelled() == asio::cancellation_type::none) co_await changed_.Wait();
  co_return HasHungUp();
}

void Http2Stream::Begin(const Request& request) {
  head_out_ = {{":method", request.method},
               {":scheme", session_->socket_.SpeaksHttp2() ? "https" : "http"},
               {":authority", std::string(request.headers.Get("host"))},
               {":path", request.target}};
  for (const Header& field : request.headers) {
    if (!EqualsIgnoringCase(field.name, "host")) head_out_.push_back(field);
  }
  if (request.body_size && (request.body_size != 0 || (request.method != "GET" && request.method != "HEAD")))
    head_out_.push_back({"content-length", std::to_string(*request.body_size)});
  is_ending_ = request.body_size == 0;
}

void Http2Stream::Begin(const Response& response, bool /*answers_head_request*/) {
  head_out_ = {{":status", std::to_string(response.status)}};
  head_out_.insert(head_out_.end(), response.headers.begin(), response.headers.end());
  if (response.status < 200) {
    const auto fields = NameValuePairs(head_out_);
    nghttp2_submit_headers(session_->session_, NGHTTP2_FLAG_NONE, id_, nullptr, fields.data(), fields.size(),
                           nullptr);
    head_out_.clear();
  } else if (response.body_size && response.status != 204 && response.status != 304) {
    head_out_.push_back({"content-length", std::to_string(*response.body_size)});
  }
}

// A message with no body is one frame, as gRPC's "trailers-only" response must be.
void Http2Stream::SubmitHead() {
  const nghttp2_data_provider provider{.read_callback = BodySource::Read};
  const auto* body = is_ending_ && outgoing_.empty() && trailers_out_.size() == 0 ? nullptr : &provider;
  const auto fields = NameValuePairs(head_out_);
  if (id_ > 0) {
    nghttp2_submit_response(session_->session_, id_, fields.data(), fields.size(), body);
  } else {
    id_ = nghttp2_submit_request(session_->session_, nullptr, fields.data(), fields.size(), body, this);
    if (id_ < 0) OnClose(NGHTTP2_REFUSED_STREAM);
  }
  head_out_.clear();
}

void Http2Stream::Dismiss(int status) {
  Begin(Response{status}, false);
  is_ending_ = is_dismissed_ = true;
  SubmitHead();
  nghttp2_session_consume_stream(session_->session_, id_, incoming_.size());
}

void Http2Stream::End(std::string_view last_of_body) {
  outgoing_ += last_of_body;
  is_ending_ = true;
}

Task<> Http2Stream::Write(std::string_view body) {
  outgoing_ += body;
  const auto is_sent = [this] { return is_ending_ ? has_sent_end_ : outgoing_.empty(); };
  if (!close_code_ && !has_sent_end_) {
    head_out_.empty() ? void(nghttp2_session_resume_data(session_->session_, id_)) : SubmitHead();
    session_->has_output_.Notify();
  }
  while (!is_sent() && !close_code_) co_await changed_.Wait();
  if (!is_sent()) FailAsClosed();
}

}  // namespace cordon::gateway
