#include "gateway/core/http2_session.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

constexpr size_t kFrameBatch = 64 * kKiB;
// Answers that wait for a peer which sends frames and reads none.
constexpr size_t kMaxQueuedFrames = 2000;

std::string_view ViewOf(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

template <class Result>
Result CheckHttp2(Result result) {
  if (result < 0) Fail(Code::kProtocolError, "HTTP/2: {}", nghttp2_strerror(static_cast<int>(result)));
  return result;
}

}  // namespace

// An exception must not pass through nghttp2, so it ends the connection instead.
struct Http2Session::Callbacks {
  static int OnStream(nghttp2_session* session, int32_t id, const std::function<void(Http2Stream&)>& step) {
    try {
      if (auto* stream = static_cast<Http2Stream*>(nghttp2_session_get_stream_user_data(session, id)))
        step(*stream);
      return 0;
    } catch (const std::exception&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int BeginHeaders(nghttp2_session* session, const nghttp2_frame* frame, void* self) {
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    auto& owner = *static_cast<Http2Session*>(self);
    owner.arriving_.push_back(std::make_unique<Http2Stream>(owner.shared_from_this(), frame->hd.stream_id));
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, owner.arriving_.back().get());
  }

  static int Header(nghttp2_session* session, const nghttp2_frame* frame, const uint8_t* name,
                    size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                    void* /*self*/) {
    const int failure = OnStream(session, frame->hd.stream_id, [&](Http2Stream& stream) {
      stream.OnField(ViewOf(name, name_size), ViewOf(value, value_size));
    });
    return failure == 0 ? 0 : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;  // Which resets that stream alone.
  }

  static int FrameReceived(nghttp2_session* session, const nghttp2_frame* frame, void* /*self*/) {
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA) return 0;
    return OnStream(session, frame->hd.stream_id, [&](Http2Stream& stream) {
      stream.OnFrame(frame->hd.type == NGHTTP2_HEADERS, (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0);
    });
  }

  // Only streams are slowed, or one that waits could use up the connection's window and stall the rest.
  static int Data(nghttp2_session* session, uint8_t /*flags*/, int32_t id, const uint8_t* bytes, size_t size,
                  void* /*self*/) {
    nghttp2_session_consume_connection(session, size);
    if (!nghttp2_session_get_stream_user_data(session, id)) nghttp2_session_consume_stream(session, id, size);
    return OnStream(session, id, [&](Http2Stream& stream) { stream.OnData(ViewOf(bytes, size)); });
  }

  static int FrameSent(nghttp2_session* session, const nghttp2_frame* frame, void* /*self*/) {
    const bool has_flag = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    if (!has_flag) return 0;
    return OnStream(session, frame->hd.stream_id, [&](Http2Stream& stream) {
      stream.OnSent((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0);
    });
  }

  static int StreamClosed(nghttp2_session* session, int32_t id, uint32_t error, void* /*self*/) {
    return OnStream(session, id, [&](Http2Stream& stream) { stream.OnClose(error); });
  }

  static Owned<nghttp2_session_callbacks, nghttp2_session_callbacks_del> Make() {
    nghttp2_session_callbacks* all = nullptr;
    CheckHttp2(nghttp2_session_callbacks_new(&all));
    nghttp2_session_callbacks_set_on_begin_headers_callback(all, BeginHeaders);
    nghttp2_session_callbacks_set_on_header_callback(all, Header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(all, FrameReceived);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(all, Data);
    nghttp2_session_callbacks_set_on_frame_send_callback(all, FrameSent);
    nghttp2_session_callbacks_set_on_stream_close_callback(all, StreamClosed);
    return Owned<nghttp2_session_callbacks, nghttp2_session_callbacks_del>(all);
  }
};

Http2Session::Http2Session(const Executor& executor, Stream socket, OnRequest on_request)
    : executor_(executor),
      socket_(std::move(socket)),
      on_request_(std::move(on_request)),
      has_output_(executor) {
  nghttp2_option* made = nullptr;
  CheckHttp2(nghttp2_option_new(&made));
  const Owned<nghttp2_option, nghttp2_option_del> options(made);
  nghttp2_option_set_no_auto_window_update(made, 1);
  nghttp2_option_set_no_closed_streams(made, 1);
  nghttp2_option_set_max_send_header_block_length(made, 2 * limits::kHeadBytes);
  const auto make = on_request_ ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
  CheckHttp2(make(&session_, Callbacks::Make().get(), this, made));

  const auto settings = std::to_array<nghttp2_settings_entry>({
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits::kHttp2Streams},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, limits::kHttp2Window},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, limits::kHeadBytes},
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
  });
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, 4 * limits::kWideHttp2Window);
}

Http2Session::~Http2Session() { nghttp2_session_del(session_); }

Task<> Http2Session::ReadFrames() {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kFrameBatch);
  while (true) {
    const size_t size = co_await socket_.ReadSome({buffer.get(), kFrameBatch});
    if (size == 0) co_return;
    CheckHttp2(nghttp2_session_mem_recv(session_, reinterpret_cast<const uint8_t*>(buffer.get()), size));
    if (nghttp2_session_get_outbound_queue_size(session_) > kMaxQueuedFrames)
      CheckHttp2<int>(NGHTTP2_ERR_FLOODED);
    for (auto& stream : std::exchange(arriving_, {})) {
      if (stream->HasHungUp()) continue;
      stream->has_head() ? on_request_(std::move(stream)) : arriving_.push_back(std::move(stream));
    }
    has_output_.Notify();
    co_await asio::post(executor_,
                        asio::use_awaitable);  // A peer that never pauses must not starve the rest.
  }
}

Task<> Http2Session::WriteFrames() {
  for (std::string batch;; batch.clear()) {
    const uint8_t* frame = nullptr;
    while (batch.size() < kFrameBatch) {
      const ssize_t size = CheckHttp2(nghttp2_session_mem_send(session_, &frame));
      if (size == 0) break;
      batch += ViewOf(frame, size);
    }
    if (!batch.empty()) {
      co_await socket_.Write(batch);
    } else if (nghttp2_session_want_read(session_) == 0 || (is_retired_ && streams_.empty())) {
      co_return;
    } else {
      co_await has_output_.Wait();
    }
  }
}

Task<> Http2Session::Run(std::shared_ptr<Http2Session> session) {
  const OnExit end([&] {
    session->has_ended_ = true;
    session->arriving_.clear();
    for (Http2Stream* stream : session->streams_) stream->OnConnectionClosed();
  });
  co_await Race(session->ReadFrames(), session->WriteFrames());
}

bool Http2Session::IsUsable() const {
  return !has_ended_ && !is_retired_ && nghttp2_session_check_request_allowed(session_) != 0;
}

bool Http2Session::HasRoom() const {
  return streams_.size() <
         std::min(limits::kHttp2Streams,
                  nghttp2_session_get_remote_settings(session_, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS));
}

std::unique_ptr<Http2Stream> Http2Session::NewStream() {
  return std::make_unique<Http2Stream>(shared_from_this(), 0);
}

void Http2Session::Retire() {
  is_retired_ = true;
  has_output_.Notify();
}

void Http2Session::Forget(Http2Stream& stream) {
  streams_.erase(&stream);
  idle_since_ = Clock::now();
  has_output_.Notify();
}

}  // namespace cordon::gateway
