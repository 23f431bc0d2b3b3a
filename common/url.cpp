#include "common/url.h"

#include <arpa/inet.h>

#include <boost/url/parse.hpp>
#include <boost/url/url_view.hpp>

#include "common/error.h"
#include "common/text.h"

namespace cordon {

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
  const std::string whole = fmt::format("{}{}", text.contains("://") ? "" : "https://", Trim(text));
  const auto parsed = boost::urls::parse_uri(whole);
  // Not quoted in the error, as it would show the password.
  if (parsed ? parsed->has_userinfo() : text.contains('@')) {
    Fail("a URL cannot hold a user name or password; give the credential as a `secret`");
  }
  const std::string scheme = parsed ? Lowercase(parsed->scheme()) : "";
  if ((scheme != "https" && scheme != "http") || parsed->encoded_host().empty() ||
      std::string_view(parsed->encoded_host()).contains('%') ||
      (parsed->has_port() && parsed->port_number() == 0)) {
    Fail("\"{}\" is not an HTTP URL; write one like https://api.example.com", text);
  }
  if (parsed->has_query() || parsed->has_fragment()) Fail("\"{}\" must end before its ? or #", text);

  Url url{{.tls = scheme == "https", .host = Lowercase(parsed->host_address())},
          std::string(parsed->encoded_path())};
  const uint16_t usual_port = url.origin.tls ? 443 : 80;
  url.origin.port = parsed->has_port() ? parsed->port_number() : usual_port;
  while (url.path.ends_with('/')) url.path.pop_back();
  return url;
}

std::string Url::ToString() const {
  return fmt::format("{}://{}{}", origin.tls ? "https" : "http", origin.Authority(), path);
}

}  // namespace cordon
