#pragma once

#include "common/policy/policy.h"

namespace cordon::client {

// A host as people write one: a name, *.suffix, an address or a range, perhaps with a port, or a URL.
struct HostSpec {
  std::string host;
  std::optional<uint16_t> port;
  std::string path;  // Of a URL, unless that is only "/".

  static HostSpec Parse(std::string_view text);
};

// Set the host, and the port if the text has one.
void SetHost(AllowRule& rule, std::string_view text);
void SetHost(DenyRule& rule, std::string_view text);

// "RANGE:PORT[,PORT…][/udp]".
DirectRule ParseDirect(std::string_view text);
// "PORT" or "OUTSIDE:INSIDE".
PublishedPort ParsePublished(std::string_view text);
std::vector<uint16_t> ParsePorts(const std::vector<std::string>& texts);
std::string ParseMethod(std::string_view text);
// Returns whether it is UDP.
bool ParseProtocol(std::string_view text);

}  // namespace cordon::client
