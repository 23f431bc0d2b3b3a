#include "common/policy/rules.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/policy/rule_index.h"

namespace cordon {
namespace {

constexpr std::string_view kPeerSuffix = ".run.cordon.internal";

bool HasPort(const std::vector<uint16_t>& ports, uint16_t port) {
  return std::ranges::count(ports, port) > 0;
}

}  // namespace

std::string NormalHost(std::string_view host) {
  if (host.ends_with('.')) host.remove_suffix(1);
  if (const auto address = Address::Parse(host)) return address->ToString();
  const auto is_label = [](std::string_view label) {
    return !label.empty() && label.size() < 64 && IsMadeOf(label, "-_");
  };
  return host.size() < 254 && std::ranges::all_of(Split(host, '.'), is_label) ? Lowercase(host) : "";
}

bool IsInternal(std::string_view host) { return host.ends_with(".cordon.internal"); }

std::optional<std::string> PeerOf(std::string_view host) {
  if (!host.ends_with(kPeerSuffix) || host.contains('*')) return std::nullopt;
  return std::string(host.substr(0, host.size() - kPeerSuffix.size()));
}

bool MatchesHost(std::string_view pattern, std::string_view host) {
  if (pattern == host) return true;
  if (host.empty() || IsInternal(host)) return false;
  return pattern == "*" ||
         (pattern.starts_with("*.") && host.ends_with(pattern.substr(1)) && !Address::Parse(host));
}

std::string Destination::ToString() const {
  if (!port) return host;
  return host.contains(':') ? fmt::format("[{}]:{}", host, *port) : fmt::format("{}:{}", host, *port);
}

bool IsInTime(const AllowRule& rule, int64_t now_ms) {
  return now_ms >= rule.from_ms.value_or(0) && (!rule.until_ms || now_ms < *rule.until_ms);
}

bool Covers(const AllowRule& rule, const Destination& destination) {
  return MatchesHost(rule.host, destination.host) &&
         (!destination.port || HasPort(rule.ports, *destination.port));
}

const DenyRule* FindDenial(const std::vector<DenyRule>& rules, const Destination& destination) {
  return DenyList(rules).Find(destination);
}

std::string DenialReason(const DenyRule& rule) {
  return fmt::format("the policy denies {} ({}), and a denial always wins", rule.host, rule.origin);
}

std::string AllowArgument(const Destination& destination) {
  const bool usual_port = destination.port == 80 || destination.port == 443;
  const bool needs_port = IsInternal(destination.host) || Address::Parse(destination.host);
  if (needs_port && !destination.port) return destination.host + ":PORT";
  return usual_port && !needs_port ? destination.host : destination.ToString();
}

std::optional<std::string> LooseReading(std::string_view path) {
  std::string decoded(path);
  for (int round = 0; round < 3; ++round) decoded = PercentDecoded(decoded);
  if (decoded != PercentDecoded(decoded) ||
      std::ranges::any_of(decoded, [](unsigned char c) { return c < ' '; }))
    return std::nullopt;
  std::ranges::replace(decoded, '\\', '/');
  std::string reading;
  for (std::string_view segment : Split(decoded, '/')) {
    segment = segment.substr(0, segment.find(';'));
    if (!segment.empty() && segment.find_first_not_of(". ") == std::string_view::npos) return std::nullopt;
    if (!segment.empty()) reading.append("/").append(segment);
  }
  return decoded.ends_with('/') || reading.empty() ? reading + "/" : reading;
}

bool Permits(const AllowRule& rule, std::string_view method, std::string_view path) {
  if (!rule.methods.empty() && std::ranges::count(rule.methods, method) == 0) return false;
  if (rule.paths.empty()) return true;
  return std::ranges::any_of(rule.paths, [&](const std::string& pattern) {
    if (!MatchesPath(pattern, path)) return false;
    const auto loose = LooseReading(path);
    return loose && MatchesPath(PercentDecoded(pattern), *loose);
  });
}

std::string NormalPath(std::string_view path) {
  const std::string plain = PercentDecoded(path, "-._~");
  std::vector<std::string> kept;
  const auto segments = Split(plain, '/');
  for (size_t i = 1; i < segments.size(); ++i) {
    const bool is_dots = segments[i] == "." || segments[i] == "..";
    if (segments[i] == ".." && !kept.empty()) kept.pop_back();
    if (!is_dots || i + 1 == segments.size()) kept.emplace_back(is_dots ? "" : segments[i]);
  }
  return "/" + Join(kept, "/");
}

bool MatchesPath(std::string_view pattern, std::string_view path) {
  if (pattern.ends_with("/**") && MatchesPath(pattern.substr(0, pattern.size() - 3), path)) return true;
  if (!path.starts_with(pattern.substr(0, pattern.find('*')))) return false;
  std::vector<char> reached(path.size() + 1);  // Whether the pattern so far matches this much of the path.
  reached[0] = 1;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '*') {
      const bool crosses = pattern.substr(at).starts_with("**");
      for (size_t i = 0; i < path.size(); ++i) {
        if (reached[i] != 0 && (crosses || path[i] != '/')) reached[i + 1] = 1;
      }
    } else {
      for (size_t i = path.size(); i > 0; --i)
        reached[i] = reached[i - 1] != 0 && path[i - 1] == pattern[at] ? 1 : 0;
      reached[0] = 0;
    }
  }
  return reached.back() != 0;
}

}  // namespace cordon
