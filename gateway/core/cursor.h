#pragma once

#include <cstdint>
#include <string_view>

namespace cordon::gateway {

// Reads binary fields in order. A read past the end returns nothing, or zero, and sets Overran().
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  bool empty() const { return rest_.empty(); }
  bool Overran() const { return overran_; }

  std::string_view Take(size_t size) {
    overran_ = overran_ || size > rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  // Big-endian.
  size_t Number(size_t size) {
    size_t value = 0;
    for (const char byte : Take(size)) value = (value << 8) | static_cast<uint8_t>(byte);
    return value;
  }
  uint8_t Byte() { return static_cast<uint8_t>(Number(1)); }
  // A field that starts with its length.
  std::string_view TakeLengthPrefixed(size_t length_size) { return Take(Number(length_size)); }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

}  // namespace cordon::gateway
