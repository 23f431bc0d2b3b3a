#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon::gateway {

// Overwrites secrets in a stream with as many asterisks, so that lengths stay true. It holds back only an
// ending that could be the start of a secret, so a whole event is never delayed.
class Masker {
 public:
  explicit Masker(std::vector<std::string> secrets);

  // Returns the bytes that are safe to send. Valid until the next call.
  std::string_view Feed(std::string_view piece);
  std::string_view Finish();

  std::string MaskWhole(std::string_view text) const;

 private:
  size_t PartialMatchLength(std::string_view text) const;

  std::vector<std::string> secrets_;
  std::string held_;         // Unmasked, because secrets may overlap.
  std::string held_masked_;  // The same bytes, with the matches so far masked.
  std::string ready_;
};

}  // namespace cordon::gateway
