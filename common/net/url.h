#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cordon {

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

// One resource, as a server or a client names it in full.
struct Link {
  Origin origin;
  std::string target;  // The path and the query.

  static std::optional<Link> Parse(std::string_view text);
};

}  // namespace cordon
