#include "gateway/git/pkt_line.h"

#include <charconv>

namespace cordon::gateway::git {

std::optional<PktLine> TakePktLine(std::string_view& input) {
  constexpr size_t kPrefix = 4;
  constexpr size_t kLongest = 65520;
  if (input.size() < kPrefix) return std::nullopt;
  size_t length = 0;
  const auto [end, error] = std::from_chars(input.begin(), input.begin() + kPrefix, length, 16);
  if (error != std::errc{} || end != input.begin() + kPrefix || (length != 0 && length < kPrefix) ||
      length > kLongest) {
    throw Unreadable("a pkt-line has a bad length");
  }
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
