#include "init/envd/call.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "common/http/limits.h"
#include "common/protocol/replies.h"
#include "common/sys/files.h"

namespace cordon::envd {
namespace {

constexpr size_t kCallBufferSize = 2 * limits::kHeadBytes;
constexpr size_t kLargestMessage = 64 * kMiB;
constexpr size_t kFrameHeader = 5;
constexpr std::string_view kStreamType = "application/connect+json";

// 0 if there is none.
uint32_t NumberIn(std::string_view header) {
  uint32_t number = 0;
  std::from_chars(header.begin(), header.end(), number);
  return number;
}

json::value ParseMessage(std::string_view text) {
  json::value message = ParseJson(text);
  if (!message.is_object()) throw RpcError("invalid_argument", "the message is not a JSON object");
  return message;
}

}  // namespace

RpcError RpcError::Of(const std::exception& thrown) {
  if (const auto* known = dynamic_cast<const RpcError*>(&thrown)) return *known;
  static const std::map<std::string, const char*> kCodes = {
      {"ENOENT", "not_found"},         {"EEXIST", "already_exists"},     {"EACCES", "permission_denied"},
      {"EPERM", "permission_denied"},  {"ENOSPC", "resource_exhausted"}, {"EFBIG", "resource_exhausted"},
      {"ENOTDIR", "invalid_argument"}, {"EISDIR", "invalid_argument"}};
  Failure failure = Failure::Of(thrown);
  if (const auto* system = dynamic_cast<const std::system_error*>(&thrown)) {
    if (const char* name = strerrorname_np(system->code().value())) failure.facts["errno"] = name;
  }
  const auto code = kCodes.find(failure.facts["errno"]);
  if (code != kCodes.end()) return {code->second, failure.message};
  const bool is_callers = failure.code == Code::kInvalidInput || failure.code == Code::kRefused;
  return {is_callers ? "invalid_argument" : "internal", failure.message};
}

int RpcError::http_status() const {
  static const std::map<std::string, int> kStatuses = {
      {"invalid_argument", 400},  {"failed_precondition", 400}, {"unauthenticated", 401},
      {"permission_denied", 403}, {"not_found", 404},           {"already_exists", 409},
      {"unimplemented", 501},     {"resource_exhausted", 507}};
  return kStatuses.contains(rpc_code_) ? kStatuses.at(rpc_code_) : 500;
}

std::optional<std::string> TakeFrame(std::string& bytes) {
  if (bytes.size() < kFrameHeader) return std::nullopt;
  uint32_t size = 0;
  std::memcpy(&size, &bytes[1], sizeof size);
  size = ntohl(size);
  if (bytes.front() != 0) throw RpcError("unimplemented", "a compressed message is not served");
  if (size > kLargestMessage) throw RpcError("invalid_argument", "the message is larger than 64MiB");
  if (bytes.size() < kFrameHeader + size) return std::nullopt;
  std::string frame = bytes.substr(kFrameHeader, size);
  bytes.erase(0, kFrameHeader + size);
  return frame;
}

Call::Call(Fd socket)
    : socket_(std::move(socket)),
      buffer_(std::make_unique_for_overwrite<char[]>(kCallBufferSize)),
      unread_(buffer_.get(), 0) {
  // A client that stops reading would hold up its command, and all who follow that, for ever.
  const timeval patience{.tv_sec = 120};
  setsockopt(*socket_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

bool Call::ReadMore() {
  const size_t kept = unread_.size();
  std::memmove(buffer_.get(), unread_.data(), kept);
  const ssize_t added = TEMP_FAILURE_RETRY(read(*socket_, buffer_.get() + kept, kCallBufferSize - kept));
  unread_ = {buffer_.get(), kept + std::max<ssize_t>(added, 0)};
  is_broken_ = added <= 0;
  return !is_broken_;
}

bool Call::ReadNext() {
  while (parser_ && !is_broken_ && !ReadBody().empty()) {
  }
  if (is_broken_) return false;
  request_ = {};
  frames_.clear();
  has_responded_ = false;
  parser_ = HttpParser::ForRequest(request_);
  for (parser_->Parse(unread_); !parser_->HasHead(); parser_->Parse(unread_)) {
    if (!ReadMore()) return false;
  }
  const uint32_t limit_ms = NumberIn(request_.headers.Get("connect-timeout-ms"));
  deadline_ = limit_ms > 0 ? After(std::chrono::milliseconds(limit_ms)) : kNever;
  return true;
}

Clock::duration Call::KeepAliveInterval() const {
  const uint32_t seconds = NumberIn(request_.headers.Get("keepalive-ping-interval"));
  return std::chrono::seconds(seconds > 0 ? seconds : 50);
}

std::string_view Call::ReadBody() {
  while (!parser_->IsDone()) {
    if (const std::string_view piece = parser_->Parse(unread_); !piece.empty() || parser_->IsDone())
      return piece;
    if (!ReadMore()) Fail(Code::kConnectionFailed, "the request was cut short");
  }
  return {};
}

json::value Call::ReadJson() {
  if (request_.headers.Get("content-type").contains("proto"))
    throw RpcError("unimplemented", "only protobuf's JSON is served, and not its binary form");
  std::string text;
  while (!parser_->IsDone() && text.size() <= kLargestMessage) text += ReadBody();
  return ParseMessage(text.empty() ? "{}" : text);
}

json::value Call::ReadMessage() {
  while (true) {
    if (const auto frame = TakeFrame(frames_)) return ParseMessage(*frame);
    if (parser_->IsDone()) return {};
    frames_ += ReadBody();
  }
}

bool Call::Write(std::string_view bytes) {
  while (!bytes.empty() && !is_broken_) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(*socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    is_broken_ = sent < 0;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return !is_broken_;
}

std::string Call::Head(int status, std::string_view type, std::optional<uint64_t> size) {
  has_responded_ = true;
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}\r\n\r\n", status, ReasonPhrase(status), type,
                     size ? fmt::format("Content-Length: {}", *size) : "Transfer-Encoding: chunked");
}

void Call::Respond(const json::value& body, int status) {
  const std::string text = status == 204 ? "" : JsonLine(body);
  Write(Head(status, "application/json", text.size()) + text);
}

// A file of /proc has no size, so one that claims none is read to its end.
void Call::RespondWithFile(int file, uint64_t size) {
  constexpr std::string_view kType = "application/octet-stream";
  if (size <= kCallBufferSize) {
    const std::string text = ReadAll(file, "the file", kLargestMessage);
    Write(Head(200, kType, text.size()) + text);
    return;
  }
  Write(Head(200, kType, size));
  ReadExtent({file, 0, size}, [this](std::string_view piece) {
    if (!Write(piece)) Fail(Code::kConnectionFailed, "the client has gone");
  });
}

void Call::RespondWithError(const RpcError& error) {
  const json::object body = {{"code", error.rpc_code()}, {"message", error.what()}};
  // The server reads no answer until it has sent the whole request.
  while (!is_broken_ && !ReadBody().empty()) {
  }
  if (request_.headers.Get("content-type").starts_with(kStreamType)) {
    EndStream({{"error", body}});
  } else if (has_responded_) {
    is_broken_ = true;
  } else if (request_.Path().contains('.')) {
    Respond(body, error.http_status());
  } else {
    Respond({{"code", error.http_status()}, {"message", error.what()}}, error.http_status());
  }
}

bool Call::SendFrame(char flag, const json::value& message, std::string_view after) {
  const std::string text = JsonLine(message);
  const uint32_t size = htonl(static_cast<uint32_t>(text.size()));
  const std::string head = has_responded_ ? "" : Head(200, kStreamType, std::nullopt);
  return Write(fmt::format("{}{:x}\r\n{}{}{}\r\n{}", head, kFrameHeader + text.size(), flag,
                           std::string_view(reinterpret_cast<const char*>(&size), sizeof size), text, after));
}

bool Call::SendMessage(const json::value& message) { return SendFrame(0, message, ""); }

void Call::EndStream(const json::object& trailer) { SendFrame(2, trailer, "0\r\n\r\n"); }

}  // namespace cordon::envd
