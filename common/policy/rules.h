#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/policy/policy.h"

namespace cordon {

// How one rule matches a host and a request. RuleEngine decides by all of a policy's rules.

inline constexpr std::string_view kHostService = "host.cordon.internal";

// In lowercase, without a final dot, and an address in its usual spelling. Empty if it is not a host.
std::string NormalHost(std::string_view host);
// No wildcard matches these.
bool IsInternal(std::string_view host);
// The NAME of NAME.run.cordon.internal.
std::optional<std::string> PeerOf(std::string_view host);

// `host` is in its normal form.
bool MatchesHost(std::string_view pattern, std::string_view host);

// Where the agent wants to go. A lookup has no port.
struct Destination {
  std::string host;
  std::optional<uint16_t> port;

  std::string ToString() const;
};

// The parts of an HTTP request that rules look at. The path is in the form that NormalPath gives.
struct RequestLine {
  std::string_view method;
  std::string_view path;
  std::string_view query;
};

bool Covers(const AllowRule& rule, const Destination& destination);
bool IsInTime(const AllowRule& rule, int64_t now_ms);
// Null if no rule denies it. This indexes the rules anew, so build a DenyList to ask often.
const DenyRule* FindDenial(const std::vector<DenyRule>& rules, const Destination& destination);
std::string DenialReason(const DenyRule& rule);
// What to give --allow.
std::string AllowArgument(const Destination& destination);

// The loosest reading that servers are known to make: decoded until nothing changes, with backslashes for
// slashes, and without ;parameters or empty segments. Unset if that uncovers a dot segment or a control.
std::optional<std::string> LooseReading(std::string_view path);
// Whether the rule's methods and paths pass the request, however a server might read its path.
bool Permits(const AllowRule& rule, std::string_view method, std::string_view path);
// With dot segments and needless escapes resolved. This is what the rules see, and what the server gets.
std::string NormalPath(std::string_view path);
// `*` stays within a segment, and `**` does not.
bool MatchesPath(std::string_view pattern, std::string_view path);

}  // namespace cordon
