#include "common/net/ipv4.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "common/base/error.h"

namespace cordon {

std::string FormatIpv4(Ipv4 address) {
  return fmt::format("{}.{}.{}.{}", address >> 24, (address >> 16) & 255, (address >> 8) & 255,
                     address & 255);
}

Ipv4Range Ipv4Range::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  const std::string_view length = slash == std::string_view::npos ? "32" : text.substr(slash + 1);
  Ipv4Range range;
  in_addr address{};
  const auto [end, error] = std::from_chars(length.begin(), length.end(), range.prefix);
  if (error != std::errc{} || end != length.end() || range.prefix > 32 ||
      inet_pton(AF_INET, std::string(text.substr(0, slash)).c_str(), &address) != 1) {
    Fail("\"{}\" is not an IPv4 range; write one like 10.42.0.0/16", text);
  }
  range.first = ntohl(address.s_addr) & range.Mask();
  if (range.first != ntohl(address.s_addr)) {
    Fail("{} does not start at its range's first address; did you mean {}?", text, range.ToString());
  }
  return range;
}

std::string Ipv4Range::ToString() const { return fmt::format("{}/{}", FormatIpv4(first), prefix); }

std::vector<Ipv4Range> Subtract(const Ipv4Range& range, const std::vector<Ipv4Range>& holes) {
  const auto hole =
      std::ranges::find_if(holes, [&](const Ipv4Range& other) { return other.Overlaps(range); });
  if (hole == holes.end()) return {range};
  if (hole->prefix <= range.prefix) return {};
  auto left = Subtract({range.first, range.prefix + 1}, holes);
  std::ranges::copy(Subtract({range.first + (1U << (31 - range.prefix)), range.prefix + 1}, holes),
                    std::back_inserter(left));
  return left;
}

}  // namespace cordon
