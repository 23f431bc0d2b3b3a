#include "common/net/url.h"

#include <arpa/inet.h>

#include <charconv>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {

namespace {

// Removes and returns the text before the first of `delimiters`, or all of it.
std::string_view TakeUntil(std::string_view& text, std::string_view delimiters) {
  const std::string_view taken = text.substr(0, text.find_first_of(delimiters));
  text.remove_prefix(taken.size());
  return taken;
}

void SetAuthority(UrlParts& parts, std::string_view authority) {
  parts.authority = authority;
  const size_t close = authority.starts_with('[') ? authority.find(']') : std::string_view::npos;
  const bool is_bracketed =
      close != std::string_view::npos && (close + 1 == authority.size() || authority[close + 1] == ':');
  if (is_bracketed) {
    parts.host = authority.substr(1, close - 1);
    authority.remove_prefix(close + 1);
  } else {
    parts.host = TakeUntil(authority, ":");
  }
  if (!authority.empty()) parts.port = authority.substr(1);
}

}  // namespace

// Boost.URL is not used, because 1.81 reads 127.0.0.1.example.com as 127.0.0.1.
UrlParts UrlParts::Split(std::string_view text, Syntax syntax) {
  UrlParts parts;
  const std::string_view before_colon = text.substr(0, text.find(':'));
  const std::string_view from_colon = text.substr(before_colon.size());
  if (from_colon.starts_with("://") && !before_colon.empty() && IsMadeOf(before_colon, "+-.")) {
    parts.scheme = Lowercase(before_colon);
    text = from_colon.substr(3);
  } else if (syntax == Syntax::kGitRemote && !from_colon.empty() && before_colon.contains('@')) {
    const size_t at = before_colon.rfind('@');
    parts = {.scheme = "ssh", .login = before_colon.substr(0, at), .path = from_colon.substr(1)};
    SetAuthority(parts, before_colon.substr(at + 1));
    return parts;
  }

  const size_t login_limit = syntax == Syntax::kProxy ? text.size() : text.find_first_of("/?#");
  if (const size_t at = text.substr(0, login_limit).rfind('@'); at != std::string_view::npos) {
    parts.login = text.substr(0, at);
    text.remove_prefix(at + 1);
  }
  SetAuthority(parts, TakeUntil(text, "/?#"));
  parts.path = TakeUntil(text, "?#");
  parts.query = TakeUntil(text, "#");
  parts.fragment = text;
  return parts;
}

std::optional<Origin> Origin::Parse(std::string_view authority, bool tls) {
  UrlParts parts;
  SetAuthority(parts, authority);
  Origin origin{tls, Lowercase(parts.host), static_cast<uint16_t>(tls ? 443 : 80)};

  in6_addr address{};
  const bool is_valid =
      authority.starts_with('[')
          ? IsMadeOf(origin.host, ":.") && inet_pton(AF_INET6, origin.host.c_str(), &address) == 1
          : IsMadeOf(origin.host, "._-");
  if (parts.port) {
    const auto [end, error] = std::from_chars(parts.port->begin(), parts.port->end(), origin.port);
    if (error != std::errc{} || end != parts.port->end()) return std::nullopt;
  }
  if (!is_valid || origin.host.empty() || origin.host.size() > 254 || origin.port == 0) return std::nullopt;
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
  const UrlParts parts = UrlParts::Split(Trim(text));
  const bool tls = parts.scheme.empty() || parts.scheme == "https";
  const auto origin = Origin::Parse(parts.authority, tls);
  std::string_view path = parts.path;
  const bool is_valid = origin && !parts.login && (tls || parts.scheme == "http") && parts.query.empty() &&
                        parts.fragment.empty() && IsMadeOf(path, "/%!$&'()*+,;=:@~._-");
  // The error does not quote what may be a password.
  if (!is_valid && text.contains('@') && (parts.login || !origin || path.empty()))
    Fail("a URL cannot hold a user name or password; give the credential as a `secret`");
  if (!is_valid)
    Fail("\"{}\" is not a base URL; write one like https://api.example.com/v1, with no ? or #", text);
  while (path.ends_with('/')) path.remove_suffix(1);
  return {*origin, std::string(path)};
}

std::optional<Link> Link::Parse(std::string_view text) {
  const UrlParts parts = UrlParts::Split(text);
  if (parts.login || (parts.scheme != "https" && parts.scheme != "http")) return std::nullopt;
  const auto origin = Origin::Parse(parts.authority, parts.scheme == "https");
  const std::string target = fmt::format("{}{}", parts.path.empty() ? "/" : parts.path, parts.query);
  if (!origin || !IsMadeOf(target, "/?%!$&'()*+,;=:@~._-[]|^{}`")) return std::nullopt;
  return Link{*origin, target};
}

std::string Url::ToString() const {
  return fmt::format("{}://{}{}", origin.tls ? "https" : "http", origin.Authority(), path);
}

}  // namespace cordon
