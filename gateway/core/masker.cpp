#include "gateway/core/masker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/policy/policy.h"

namespace cordon::gateway {
namespace {

size_t Find(std::string_view text, std::string_view secret, size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, secret.data(), secret.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace

Masker::Masker(std::vector<std::string> secrets) : secrets_(std::move(secrets)) {
  std::erase_if(secrets_, [](const std::string& secret) { return secret.size() < kShortestSecret; });
}

std::string Masker::MaskWhole(std::string_view text) const {
  std::string masked(text);
  for (const auto& secret : secrets_) {
    for (size_t at = Find(text, secret); at != std::string_view::npos; at = Find(text, secret, at + 1)) {
      masked.replace(at, secret.size(), secret.size(), '*');
    }
  }
  return masked;
}

size_t Masker::PartialMatchLength(std::string_view text) const {
  size_t longest = 0;
  for (const std::string_view secret : secrets_) {
    for (size_t size = std::min(text.size(), secret.size() - 1); size > longest; --size) {
      if (text[text.size() - size] == secret[0] && text.ends_with(secret.substr(0, size))) longest = size;
    }
  }
  return longest;
}

std::string_view Masker::Feed(std::string_view piece) {
  const auto is_in_piece = [&](const std::string& secret) {
    return Find(piece, secret) != std::string_view::npos;
  };
  if (held_.empty() && PartialMatchLength(piece) == 0 && std::ranges::none_of(secrets_, is_in_piece))
    return piece;

  held_ += piece;
  ready_ = MaskWhole(held_);
  for (size_t at = 0; at < held_masked_.size(); ++at) {
    if (held_masked_[at] == '*') ready_[at] = '*';
  }
  const size_t decided = held_.size() - PartialMatchLength(held_);
  held_.erase(0, decided);
  held_masked_ = ready_.substr(decided);
  ready_.resize(decided);
  return ready_;
}

std::string_view Masker::Finish() {
  held_.clear();
  ready_ = std::exchange(held_masked_, {});
  return ready_;
}

}  // namespace cordon::gateway
