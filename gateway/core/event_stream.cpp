#include "gateway/core/event_stream.h"

#include <utility>

#include <boost/endian/conversion.hpp>
#include <zlib.h>

#include "common/base/error.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

constexpr size_t kEventPrelude = 12;  // The two lengths, and their checksum.
constexpr size_t kEventChecksum = 4;

uint32_t LengthAt(std::string_view message, size_t offset) {
  return boost::endian::load_big_u32(reinterpret_cast<const unsigned char*>(message.data() + offset));
}

}  // namespace

void EventStreamReader::Add(std::string_view piece) {
  held_.erase(0, std::exchange(start_, 0));
  held_ += piece;
}

std::optional<std::string_view> EventStreamReader::Next() {
  const std::string_view rest = std::string_view(held_).substr(start_);
  if (rest.size() < kEventPrelude) return std::nullopt;
  const size_t size = LengthAt(rest, 0);
  if (size > limits::kLlmEventBytes || size < kEventPrelude + LengthAt(rest, 4) + kEventChecksum)
    Fail(Code::kProtocolError, "the event stream is malformed");
  if (rest.size() < size) return std::nullopt;
  start_ += size;
  return rest.substr(0, size);
}

std::string_view EventStreamReader::HeadersOf(std::string_view message) {
  return message.substr(kEventPrelude, LengthAt(message, 4));
}

std::string_view EventStreamReader::PayloadOf(std::string_view message) {
  message.remove_suffix(kEventChecksum);
  return message.substr(kEventPrelude + LengthAt(message, 4));
}

std::string_view EventStreamMasker::Feed(std::string_view piece) {
  ready_.clear();
  reader_.Add(piece);
  while (const auto message = reader_.Next()) {
    std::string masked = masker_.MaskWhole(*message);
    auto* bytes = reinterpret_cast<unsigned char*>(masked.data());
    const size_t summed = masked.size() - kEventChecksum;
    boost::endian::store_big_u32(bytes + summed, static_cast<uint32_t>(crc32_z(0, bytes, summed)));
    ready_ += masked;
  }
  return ready_;
}

}  // namespace cordon::gateway
