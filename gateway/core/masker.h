#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon::gateway {

// Masks secrets in a stream that comes in pieces.
class StreamMasker {
 public:
  virtual ~StreamMasker() = default;

  // Both return the bytes that are safe to send. Valid until the next call.
  virtual std::string_view Feed(std::string_view piece) = 0;
  virtual std::string_view Finish() = 0;
};

// Overwrites secrets, and their usual encodings, with as many asterisks, so that lengths stay true.
//
// A piece may end in the middle of a secret, so its last word is held back. That never depends on whether the
// word starts like a secret, or an agent could have its guesses reflected and watch which are held. An event
// ends in a line break or a bracket, so none is delayed.
class Masker final : public StreamMasker {
 public:
  explicit Masker(const std::vector<std::string>& secrets);

  std::string_view Feed(std::string_view piece) override;
  std::string_view Finish() override;

  std::string MaskWhole(std::string_view text) const;

 private:
  size_t LastWordLength(std::string_view text) const;
  // Masks in `masked` what is found in `text`.
  void Mask(std::string_view text, char* masked) const;

  std::vector<std::string> forms_;
  size_t longest_ = 0;
  std::string_view word_ends_;
  std::string held_;         // Unmasked, because secrets may overlap.
  std::string held_masked_;  // The same bytes, with the matches so far masked.
  std::string ready_;
};

}  // namespace cordon::gateway
