#include "gateway/git/pkt_line.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace cordon::gateway::git {
namespace {

constexpr size_t kPrefix = 4;
constexpr size_t kLongest = 65520;

size_t LengthOf(std::string_view prefix, bool may_delimit) {
  size_t length = 0;
  const auto [end, error] = std::from_chars(prefix.begin(), prefix.end(), length, 16);
  const bool is_special = length == 0 || (length == 1 && may_delimit);
  if (error != std::errc{} || end != prefix.end() || (length < kPrefix && !is_special) || length > kLongest)
    throw Unreadable("a pkt-line has a bad length");
  return length;
}

}  // namespace

size_t FlushFinder::Feed(std::string_view piece) {
  size_t at = 0;
  while (at < piece.size() && !has_found_) {
    const size_t skipped = std::min(unread_, piece.size() - at);
    unread_ -= skipped;
    at += skipped;
    if (at == piece.size()) break;
    prefix_ += piece[at++];
    if (prefix_.size() < kPrefix) continue;
    const size_t length = LengthOf(std::exchange(prefix_, {}), true);
    has_found_ = length == 0;
    unread_ = std::max(length, kPrefix) - kPrefix;
  }
  return at;
}

std::optional<PktLine> TakePktLine(std::string_view& input) {
  if (input.size() < kPrefix) return std::nullopt;
  const size_t length = LengthOf(input.substr(0, kPrefix), false);
  const size_t whole = std::max(length, kPrefix);
  if (input.size() < whole) return std::nullopt;
  const PktLine line{length == 0, input.substr(kPrefix, whole - kPrefix)};
  input.remove_prefix(whole);
  return line;
}

std::string ToPktLine(std::string_view payload) {
  return fmt::format("{:04x}{}", payload.size() + 4, payload);
}

}  // namespace cordon::gateway::git
