#include "common/net/url.h"

#include <arpa/inet.h>

#include <charconv>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {

// Not with Boost.URL, which in 1.81 takes 127.0.0.1.example.com for 127.0.0.1.
std::optional<Origin> Origin::Parse(std::string_view authority, bool tls) {
  const bool bracketed = authority.starts_with('[') && authority.contains(']');
  const size_t host_end =
      bracketed ? authority.find(']') + 1 : std::min(authority.find(':'), authority.size());
  Origin origin{tls, Lowercase(bracketed ? authority.substr(1, host_end - 2) : authority.substr(0, host_end)),
                static_cast<uint16_t>(tls ? 443 : 80)};

  in6_addr address{};
  if (bracketed ? inet_pton(AF_INET6, origin.host.c_str(), &address) != 1 : !IsMadeOf(origin.host, "._-")) {
    return std::nullopt;
  }
  if (const std::string_view port = authority.substr(host_end); !port.empty()) {
    const auto [end, error] = std::from_chars(port.begin() + 1, port.end(), origin.port);
    if (port[0] != ':' || error != std::errc{} || end != port.end()) return std::nullopt;
  }
  if (origin.host.empty() || origin.host.size() > 254 || origin.port == 0) return std::nullopt;
  return origin;
}

std::string Origin::Authority() const {
  std::string name = host.contains(':') ? fmt::format("[{}]", host) : host;
  return port == (tls ? 443 : 80) ? name : fmt::format("{}:{}", name, port);
}

bool Origin::IsLoopback() const {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "::1";
}

Url Url::Parse(std::string_view text) {
  std::string_view rest = Trim(text);
  const size_t scheme_end = rest.find("://");
  const std::string scheme =
      scheme_end == std::string_view::npos ? "https" : Lowercase(rest.substr(0, scheme_end));
  if (scheme_end != std::string_view::npos) rest.remove_prefix(scheme_end + 3);
  const std::string_view authority = rest.substr(0, rest.find('/'));
  // Not quoted in the error, as it would show the password.
  if (authority.contains('@'))
    Fail("a URL cannot hold a user name or password; give the credential as a `secret`");

  const auto origin = Origin::Parse(authority, scheme == "https");
  std::string_view path = rest.substr(authority.size());
  if (!origin || (scheme != "https" && scheme != "http") || !IsMadeOf(path, "/%!$&'()*+,;=:@~._-")) {
    Fail("\"{}\" is not a base URL; write one like https://api.example.com/v1, with no ? or #", text);
  }
  while (path.ends_with('/')) path.remove_suffix(1);
  return {*origin, std::string(path)};
}

std::optional<Link> Link::Parse(std::string_view text) {
  const bool tls = EqualsIgnoringCase(text.substr(0, 8), "https://");
  if (!tls && !EqualsIgnoringCase(text.substr(0, 7), "http://")) return std::nullopt;
  text = text.substr(0, text.find('#')).substr(tls ? 8 : 7);
  const size_t end = std::min(text.find_first_of("/?"), text.size());
  const auto origin = Origin::Parse(text.substr(0, end), tls);
  if (!origin || !IsMadeOf(text, "/?%!$&'()*+,;=:@~._-[]|^{}`")) return std::nullopt;
  return Link{*origin, fmt::format("{}{}", text.substr(end).starts_with('/') ? "" : "/", text.substr(end))};
}

std::string Url::ToString() const {
  return fmt::format("{}://{}{}", origin.tls ? "https" : "http", origin.Authority(), path);
}

}  // namespace cordon
