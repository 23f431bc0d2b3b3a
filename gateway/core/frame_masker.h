#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "gateway/core/masker.h"

namespace cordon::gateway {

// Masks secrets in what a WebSocket server sends, also where a frame's header falls in the middle of one.
class FrameMasker {
 public:
  explicit FrameMasker(const std::vector<std::string>& secrets) : data_(secrets) {}

  // Returns the bytes that are safe to send. Valid until the next call.
  std::string_view Feed(std::string_view piece);

 private:
  // A frame that has begun to arrive, and has not all gone out.
  struct Frame {
    std::string header;
    uint64_t unsent;
  };

  void ReadHeader(char byte);
  void Emit(std::string_view payload);

  Masker data_;
  std::string header_;  // The part received so far.
  std::string control_frame_;
  std::optional<uint64_t> unread_;  // Payload bytes to come, once the header is complete.
  std::deque<Frame> waiting_;
  std::string ready_;
  std::string early_;  // Control frames, held until a boundary between data frames.
};

}  // namespace cordon::gateway
