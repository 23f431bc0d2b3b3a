#pragma once

#include <cstdint>
#include <string_view>

namespace cordon::gateway {

// Reads bytes off the front of some text. Past the end it gives nothing, or zero, and remembers.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  bool empty() const { return rest_.empty(); }
  bool RanOut() const { return ran_out_; }

  std::string_view Take(size_t size) {
    ran_out_ = ran_out_ || size > rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  // Highest byte first.
  size_t Number(size_t size) {
    size_t value = 0;
    for (const char byte : Take(size)) value = (value << 8) | static_cast<uint8_t>(byte);
    return value;
  }
  uint8_t Byte() { return static_cast<uint8_t>(Number(1)); }
  // A field that starts with its length.
  std::string_view Sized(size_t length_size) { return Take(Number(length_size)); }

 private:
  std::string_view rest_;
  bool ran_out_ = false;
};

}  // namespace cordon::gateway
