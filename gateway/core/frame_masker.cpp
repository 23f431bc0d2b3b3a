#include "gateway/core/frame_masker.h"

#include "common/base/error.h"

namespace cordon::gateway {
namespace {

constexpr uint8_t kFinal = 0x80;
constexpr uint8_t kControl = 0x08;
constexpr size_t kMaxWaiting = 65536;

uint8_t ByteAt(std::string_view bytes, size_t at) { return static_cast<uint8_t>(bytes[at]); }

}  // namespace

void FrameMasker::ReadHeader(char byte) {
  header_ += byte;
  if (header_.size() < 2) return;
  // A reserved bit or a masking key means that the payload is encoded, and cannot be searched.
  if ((ByteAt(header_, 0) & 0x70) != 0 || ByteAt(header_, 1) > 127)
    Fail(Code::kProtocolError, "a WebSocket frame cannot be read");
  uint64_t length = ByteAt(header_, 1);
  if (length >= 126) {
    if (header_.size() < (length == 126 ? 4U : 10U)) return;
    length = 0;
    for (size_t at = 2; at < header_.size(); ++at) length = (length << 8) | ByteAt(header_, at);
  }
  unread_ = length;
  const bool is_control = (ByteAt(header_, 0) & kControl) != 0;
  if (is_control ? length > 125 : waiting_.size() == kMaxWaiting)
    Fail(Code::kProtocolError, "a WebSocket frame is past its limit");
  if (!is_control) waiting_.push_back({header_, length});
}

void FrameMasker::Emit(std::string_view payload) {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Frame& frame = waiting_.front();
    if (!frame.header.empty()) ready_ += std::exchange(early_, {}) + std::exchange(frame.header, {});
    const std::string_view part = payload.substr(0, frame.unsent);
    ready_ += part;
    payload.remove_prefix(part.size());
    frame.unsent -= part.size();
    if (frame.unsent > 0) return;
  }
  ready_ += std::exchange(early_, {});
}

std::string_view FrameMasker::Feed(std::string_view piece) {
  ready_.clear();
  while (!piece.empty()) {
    for (; !unread_ && !piece.empty(); piece.remove_prefix(1)) ReadHeader(piece.front());
    if (!unread_) break;
    const std::string_view payload = piece.substr(0, *unread_);
    piece.remove_prefix(payload.size());
    *unread_ -= payload.size();

    if ((ByteAt(header_, 0) & kControl) != 0) {
      control_frame_ += payload;
      if (unread_ == 0) early_ += header_ + data_.MaskWhole(std::exchange(control_frame_, {}));
      if (early_.size() > kMaxWaiting) Fail(Code::kProtocolError, "a WebSocket message does not end");
      Emit({});
    } else {
      Emit(data_.Feed(payload));
      if (unread_ == 0 && (ByteAt(header_, 0) & kFinal) != 0) Emit(data_.Finish());
    }
    if (unread_ == 0) {
      unread_.reset();
      header_.clear();
    }
  }
  return ready_;
}

}  // namespace cordon::gateway
