#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cordon {

// The parts of a URL, as views into its text. Nothing is checked or decoded: each user of a URL decides what
// it accepts. This is the only code that splits one.
struct UrlParts {
  enum class Syntax : uint8_t {
    kStandard,   // [scheme://][login@]host[:port][/path][?query][#fragment]
    kProxy,      // The same, but the login may hold an unescaped /, ? or #, as people write in HTTPS_PROXY.
    kGitRemote,  // The same, or scp's user@host:path, which gets the scheme "ssh".
  };

  std::string scheme;  // In lowercase. Empty if there is none.
  std::optional<std::string_view> login;
  std::string_view authority;  // host[:port]
  std::string_view host;       // Without the brackets of an IPv6 address.
  std::optional<std::string_view> port;
  std::string_view path;
  std::string_view query;     // With its ?.
  std::string_view fragment;  // With its #.

  static UrlParts Split(std::string_view text, Syntax syntax = Syntax::kStandard);
};

// Where a server listens, and how it is spoken to.
struct Origin {
  bool tls = true;
  std::string host;  // Lowercase; an IPv6 address has no brackets.
  uint16_t port = 443;

  // From and to "host[:port]", as a Host header has it.
  static std::optional<Origin> Parse(std::string_view authority, bool tls);
  std::string Authority() const;
  bool IsLoopback() const;
  bool operator==(const Origin&) const = default;
};

// The base address of an HTTP service.
struct Url {
  Origin origin;
  std::string path;  // Percent-encoded, and with no trailing slash.

  // Without a scheme, https is meant.
  static Url Parse(std::string_view text);
  std::string ToString() const;
};

// An absolute http or https URL of one resource.
struct Link {
  Origin origin;
  std::string target;  // The path and the query.

  static std::optional<Link> Parse(std::string_view text);
};

}  // namespace cordon
