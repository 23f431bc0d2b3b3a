#pragma once

#include <functional>
#include <memory>

#include "common/base/json.h"
#include "common/base/owned.h"
#include "common/http/parser.h"
#include "common/sys/fd.h"

namespace cordon::envd {

// A failure with a code of the Connect protocol, such as not_found.
class RpcError : public Error {
 public:
  RpcError(std::string code, const std::string& message) : Error(message), rpc_code_(std::move(code)) {}
  static RpcError Of(const std::exception& thrown);

  const std::string& rpc_code() const { return rpc_code_; }
  int http_status() const;

 private:
  std::string rpc_code_;
};

// Takes one frame of a Connect stream off the front of `bytes`. Unset if it has not all come.
std::optional<std::string> TakeFrame(std::string& bytes);

// The requests of one connection, in turn. Every call blocks, as each connection has a thread.
class Call : Immovable {
 public:
  explicit Call(Fd socket);

  // Returns false once the connection is over.
  bool ReadNext();
  int socket() const { return *socket_; }
  const Request& request() const { return request_; }

  // How long a stream may be silent, and when it must end, as the request asks.
  Clock::duration KeepAliveInterval() const;
  Clock::time_point deadline() const { return deadline_; }

  // Valid until the next read. Empty at the end.
  std::string_view ReadBody();
  json::value ReadJson();
  // Null at the end of the stream.
  json::value ReadMessage();

  void Respond(const json::value& body, int status = 200);
  void RespondWithFile(int file, uint64_t size);
  // In the form that the request's protocol expects.
  void RespondWithError(const RpcError& error);

  // Begins a stream if none has begun. Returns false if the client has gone.
  bool SendMessage(const json::value& message);
  void EndStream(const json::object& trailer = {});

 private:
  bool ReadMore();
  bool Write(std::string_view bytes);
  std::string Head(int status, std::string_view type, std::optional<uint64_t> size);
  bool SendFrame(char flag, const json::value& message, std::string_view after);

  Fd socket_;
  std::unique_ptr<char[]> buffer_;
  std::span<char> unread_;
  Request request_;
  std::unique_ptr<HttpParser> parser_;
  Clock::time_point deadline_ = kNever;
  std::string frames_;
  bool has_responded_ = false;
  bool is_broken_ = false;
};

}  // namespace cordon::envd
