#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace cordon::envd {

// Reads multipart/form-data as it comes, and holds no more of it than a part's headers.
class MultipartReader {
 public:
  struct Handler {
    std::function<void(const std::string& filename)> begin;  // Empty if the part names none.
    std::function<void(std::string_view)> take;
  };

  // Throws if the type names no boundary.
  MultipartReader(std::string_view content_type, Handler handler);

  void Feed(std::string_view bytes);
  bool IsDone() const { return state_ == State::kDone; }

 private:
  enum class State : uint8_t { kPreamble, kHeaders, kBody, kDone };

  bool ReadToDelimiter();
  bool ReadHeaders();

  Handler handler_;
  std::string delimiter_;
  std::string pending_ = "\r\n";  // The first delimiter has no line before it.
  State state_ = State::kPreamble;
};

}  // namespace cordon::envd
