#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/http/peer.h"

namespace cordon::gateway {

class Http2Session;

// The server has not processed the request, so it is safe to send again.
class StreamRefused : public Error {
 public:
  explicit StreamRefused(bool wants_http1 = false)
      : Error(Code::kConnectionFailed, "the server refused the stream"), wants_http1_(wants_http1) {}
  bool wants_http1() const { return wants_http1_; }

 private:
  bool wants_http1_;
};

// One request and its response on an HTTP/2 connection, from either side. It is reset if it is dropped
// unfinished.
class Http2Stream final : public Downstream, public Upstream {
 public:
  // A client's stream has the id 0 until its request is sent.
  Http2Stream(std::shared_ptr<Http2Session> session, int32_t id);
  ~Http2Stream() override;

  bool has_head() const { return has_head_; }
  // With its :authority as Host. Throws HttpError if HTTP/1.1 could not carry it.
  Request TakeRequest();
  // Answers with a bare status, and waits for nothing.
  void Dismiss(int status);

  Task<Response> ReadResponse(bool answers_head_request) override;
  Task<std::string_view> ReadBody() override;
  bool HasReadBody() const override { return has_received_end_ && incoming_.empty(); }
  bool HasUnreadBytes() const override { return !incoming_.empty(); }
  Headers Trailers() const override { return trailers_in_; }
  bool HasHungUp() const override { return close_code_ && !has_sent_end_; }
  Task<bool> AwaitHangUp() override;

  void Begin(const Request& request) override;
  void Begin(const Response& response, bool answers_head_request) override;
  void SetTrailers(const Headers& trailers) override { trailers_out_ = trailers; }
  void End(std::string_view last_of_body) override;
  Task<> Write(std::string_view body) override;

  // For the session.
  void OnField(std::string_view name, std::string_view value);
  void OnFrame(bool is_headers, bool ends_stream);
  void OnData(std::string_view bytes);
  void OnSent(bool ends_stream);
  void OnConnectionClosed();
  void OnClose(uint32_t code);

 private:
  struct BodySource;

  void SubmitHead();
  BodySize IncomingSize() const;
  [[noreturn]] void FailAsClosed() const;

  static inline size_t wide_streams_ = 0;

  std::shared_ptr<Http2Session> session_;
  int32_t id_;
  Signal changed_;
  std::optional<uint32_t> close_code_;

  Headers pseudo_in_;  // Without the colons of their names.
  Headers head_in_;
  Headers trailers_in_;
  size_t field_bytes_ = 0;
  bool has_head_ = false;
  bool head_ended_stream_ = false;
  bool has_received_end_ = false;
  std::string incoming_;
  std::string piece_;
  uint64_t received_ = 0;
  bool is_wide_ = false;

  std::vector<Header> head_out_;
  Headers trailers_out_;
  std::string outgoing_;
  size_t sent_ = 0;  // Of `outgoing_`.
  bool is_ending_ = false;
  bool has_sent_head_ = false;
  bool has_sent_end_ = false;
  bool is_dismissed_ = false;
};

}  // namespace cordon::gateway
