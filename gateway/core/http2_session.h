#pragma once

struct nghttp2_session;

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "common/base/clock.h"
#include "common/http/stream.h"
#include "gateway/core/http2_stream.h"

namespace cordon::gateway {

// One HTTP/2 connection, on either side. nghttp2 reads and writes its frames.
class Http2Session : public std::enable_shared_from_this<Http2Session>, Immovable {
 public:
  using OnRequest = std::function<void(std::unique_ptr<Http2Stream>)>;

  // It is the server if it has `on_request`.
  Http2Session(const Executor& executor, Stream socket, OnRequest on_request = {});
  ~Http2Session();

  // Moves frames until the connection ends. Its streams then fail.
  static Task<> Run(std::shared_ptr<Http2Session> session);

  // For a client.
  bool IsUsable() const;
  bool HasRoom() const;
  std::unique_ptr<Http2Stream> NewStream();
  // kNever while it has a stream.
  Clock::time_point idle_since() const { return streams_.empty() ? idle_since_ : kNever; }
  // Lets its streams finish, and then ends.
  void Retire();

 private:
  friend class Http2Stream;
  struct Callbacks;

  Task<> ReadFrames();
  Task<> WriteFrames();
  void Forget(Http2Stream& stream);

  Executor executor_;
  Stream socket_;
  OnRequest on_request_;
  nghttp2_session* session_ = nullptr;
  Signal has_output_;
  std::set<Http2Stream*> streams_;
  std::vector<std::unique_ptr<Http2Stream>> arriving_;  // Requests that are not yet handed over.
  Clock::time_point idle_since_ = Clock::now();
  bool is_retired_ = false;
  bool has_ended_ = false;
};

}  // namespace cordon::gateway
