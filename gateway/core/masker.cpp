#include "gateway/core/masker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/policy.h"

namespace cordon::gateway {
namespace {

// A secret is printable ASCII, so any other byte ends a word too.
constexpr std::string_view kWordEnds = " \"}]>";
constexpr size_t kLongestWord = 16 * kKiB;

size_t Find(std::string_view text, std::string_view secret, size_t from = 0) {
  if (text.size() - from < secret.size()) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from, secret.data(), secret.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

void AddForms(const std::string& secret, std::vector<std::string>& forms) {
  if (secret.size() < kShortestSecret) return;
  const std::string in_json = Replaced(Replaced(secret, "\\", "\\\\"), "\"", "\\\"");
  forms.insert(forms.end(), {secret, PercentEncoded(secret), in_json, Replaced(in_json, "/", "\\/")});
  // Within longer base64, the secret starts at one of three offsets, and shares its outer digits.
  for (size_t offset = 0; offset < 3; ++offset) {
    const size_t first = ((8 * offset) + 5) / 6;
    const size_t end = 8 * (offset + secret.size()) / 6;
    const std::string digits = Base64(std::string(offset, '\0') + secret).substr(first, end - first);
    forms.insert(forms.end(), {digits, Replaced(Replaced(digits, "+", "-"), "/", "_")});
  }
}

}  // namespace

Masker::Masker(const std::vector<std::string>& secrets) : word_ends_(kWordEnds) {
  for (const std::string& secret : secrets) AddForms(secret, forms_);
  std::ranges::sort(forms_);
  forms_.erase(std::ranges::unique(forms_).begin(), forms_.end());
  for (const std::string& form : forms_) {
    longest_ = std::max(longest_, form.size());
    // For a password with such a character, only a line break will do.
    if (form.find_first_of(kWordEnds) != std::string::npos) word_ends_ = "";
  }
}

void Masker::Mask(std::string_view text, char* masked) const {
  for (const std::string& form : forms_) {
    for (size_t at = Find(text, form); at != std::string_view::npos; at = Find(text, form, at + 1))
      std::fill_n(masked + at, form.size(), '*');
  }
}

std::string Masker::MaskWhole(std::string_view text) const {
  std::string masked(text);
  Mask(text, masked.data());
  return masked;
}

size_t Masker::LastWordLength(std::string_view text) const {
  const size_t most = std::min(text.size(), std::max(kLongestWord, longest_));
  const auto is_in_word = [this](char byte) {
    return byte >= ' ' && byte <= '~' && !word_ends_.contains(byte);
  };
  size_t length = 0;
  while (length < most && is_in_word(text[text.size() - length - 1])) ++length;
  return length;
}

std::string_view Masker::Feed(std::string_view piece) {
  if (forms_.empty()) return piece;
  const auto is_in_piece = [&](const std::string& form) {
    return Find(piece, form) != std::string_view::npos;
  };
  if (held_.empty() && LastWordLength(piece) == 0 && std::ranges::none_of(forms_, is_in_piece)) return piece;

  const size_t searched = held_.size() - std::min(held_.size(), longest_);
  held_ += piece;
  held_masked_ += piece;
  Mask(std::string_view(held_).substr(searched), held_masked_.data() + searched);
  const size_t decided = held_.size() - LastWordLength(held_);
  ready_.assign(held_masked_, 0, decided);
  held_.erase(0, decided);
  held_masked_.erase(0, decided);
  return ready_;
}

std::string_view Masker::Finish() {
  held_.clear();
  ready_ = std::exchange(held_masked_, {});
  return ready_;
}

}  // namespace cordon::gateway
