#include "gateway/core/grpc_masker.h"

#include <utility>

#include "common/base/text.h"
#include "common/http/inflater.h"
#include "gateway/core/cursor.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

constexpr size_t kPrefixSize = 5;

[[noreturn]] void FailAsTooLarge() {
  Fail(Code::kProtocolError, "a compressed gRPC message is larger than {}",
       FormatSize(limits::kInflatedMessageBytes));
}

}  // namespace

bool HasGrpcFraming(std::string_view content_type) {
  const std::string type = Lowercase(content_type);
  return (type.starts_with("application/grpc") && !type.contains("-text")) ||
         type.starts_with("application/connect+");
}

void GrpcMasker::StartMessage() {
  unread_ = static_cast<uint32_t>(Cursor(std::string_view(prefix_).substr(1)).Number(4));
  if (!IsCompressed()) ready_ += prefix_;
  if (IsCompressed() && unread_ > limits::kInflatedMessageBytes) FailAsTooLarge();
}

void GrpcMasker::EndMessage() {
  if (IsCompressed()) {
    Inflater inflater;
    std::string message;
    std::string_view rest = compressed_;
    for (std::string_view plain; !(plain = inflater.Next(rest)).empty();) {
      if (ready_.size() + message.append(plain).size() > limits::kInflatedMessageBytes) FailAsTooLarge();
    }
    ready_ += static_cast<char>(prefix_[0] & ~1);
    for (int shift = 24; shift >= 0; shift -= 8) ready_ += static_cast<char>(message.size() >> shift);
    ready_ += masker_.MaskWhole(message);
    compressed_.clear();
  }
  ready_ += masker_.Finish();
  prefix_.clear();
}

std::string_view GrpcMasker::Feed(std::string_view piece) {
  ready_.clear();
  while (!piece.empty()) {
    const bool is_in_prefix = prefix_.size() < kPrefixSize;
    const std::string_view part = piece.substr(0, is_in_prefix ? kPrefixSize - prefix_.size() : unread_);
    piece.remove_prefix(part.size());
    if (is_in_prefix) {
      prefix_ += part;
      // Text under this content type would lose bytes of a secret to the prefix, and the rest would pass.
      if ((prefix_[0] & 0x7c) != 0) Fail(Code::kProtocolError, "a gRPC message cannot be read");
      if (prefix_.size() < kPrefixSize) break;
      StartMessage();
    } else {
      unread_ -= static_cast<uint32_t>(part.size());
      IsCompressed() ? compressed_ += part : ready_ += masker_.Feed(part);
    }
    if (unread_ == 0) EndMessage();
  }
  return ready_;
}

std::string_view GrpcMasker::Finish() {
  if (!prefix_.empty()) Fail(Code::kProtocolError, "a gRPC message is cut short");
  return {};
}

}  // namespace cordon::gateway
