#include "client/policy/host_rules.h"

#include <algorithm>
#include <map>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

// Unset for the web's schemes, which a rule's default ports cover.
std::optional<uint16_t> PortOfScheme(std::string_view scheme, std::string_view host) {
  static const std::map<std::string_view, uint16_t> kPorts = {
      {"amqp", 5672},   {"amqps", 5671},   {"git", 9418},      {"imaps", 993},       {"ldap", 389},
      {"ldaps", 636},   {"mariadb", 3306}, {"mongodb", 27017}, {"mqtt", 1883},       {"mqtts", 8883},
      {"mysql", 3306},  {"nats", 4222},    {"postgres", 5432}, {"postgresql", 5432}, {"redis", 6379},
      {"rediss", 6379}, {"sftp", 22},      {"smtps", 465},     {"ssh", 22}};
  if (std::ranges::count(Split(" http https ws wss", ' '), scheme) > 0) return std::nullopt;
  if (!kPorts.contains(scheme)) Fail("{}:// does not tell the port; write {}:PORT", scheme, host);
  return kPorts.at(scheme);
}

}  // namespace

HostSpec HostSpec::Parse(std::string_view text) {
  std::string_view rest = Trim(text);
  if (rest.contains('@'))
    Fail("a host cannot hold a user name or password; give the credential as a `secret`");
  if (rest.contains('/') && AddressRange::Parse(rest)) return {Lowercase(rest)};
  if (const auto address = Address::Parse(rest)) return {address->ToString()};

  const UrlParts url = UrlParts::Split(rest);
  HostSpec spec;
  spec.path = fmt::format("{}{}{}", url.path, url.query, url.fragment);
  if (spec.path == "/") spec.path.clear();
  spec.port = url.port ? ParsePort(*url.port) : PortOfScheme(url.scheme, url.host);
  rest = url.host;
  if (rest.starts_with('.'))
    Fail("{0} could mean the domain or its subdomains; write *{0} for the subdomains", rest);

  const std::string_view wildcard = rest.starts_with("*.") ? "*." : "";
  const std::string name = rest == "*" ? "*" : NormalHost(rest.substr(wildcard.size()));
  if (name.empty()) {
    Fail(
        "\"{}\" is not a host; write one for each rule, like example.org, *.example.org or "
        "db.example.org:5432, in ASCII",
        text);
  }
  spec.host = std::string(wildcard) + name;
  return spec;
}

void SetHost(AllowRule& rule, std::string_view text) {
  const HostSpec spec = HostSpec::Parse(text);
  if (spec.host.contains('/'))
    Fail("a range of addresses needs a direct rule, such as --direct {}:443", spec.host);
  if (!spec.path.empty())
    Fail("a rule is for all of {}; leave the path out, or give it as `paths` in a policy file", spec.host);
  const auto address = Address::Parse(spec.host);
  if (spec.host == "localhost" || Origin{true, spec.host}.IsLoopback()) {
    Fail("inside, {} is the sandbox itself; a service on this host is {}:{}", spec.host, kHostService,
         spec.port ? std::to_string(*spec.port) : "PORT");
  }
  rule.host = spec.host;
  rule.is_private = rule.is_private || address;  // Whoever names an address knows its scope.
  if (spec.port) rule.ports = {*spec.port};
}

void SetHost(DenyRule& rule, std::string_view text) {
  const HostSpec spec = HostSpec::Parse(text);
  if (!spec.path.empty())
    Fail("a denial is for all of {}; leave the path out, or narrow its [[allow]] with `paths`", spec.host);
  rule.host = spec.host;
  if (spec.port) rule.ports = {*spec.port};
}

std::vector<uint16_t> ParsePorts(const std::vector<std::string>& texts) {
  std::vector<uint16_t> ports;
  for (const auto& text : texts) {
    for (const auto port : Split(text, ',')) ports.push_back(ParsePort(port));
  }
  return ports;
}

bool ParseProtocol(std::string_view text) {
  if (!EqualsIgnoringCase(text, "tcp") && !EqualsIgnoringCase(text, "udp"))
    Fail("the protocol is tcp or udp");
  return EqualsIgnoringCase(text, "udp");
}

DirectRule ParseDirect(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos) Fail("give the ports too, such as {}:5432", text);
  const auto ports = Split(text.substr(colon + 1), '/');
  return {Ipv4Range::Parse(Trim(text.substr(0, colon))), ParsePorts({std::string(ports[0])}),
          ports.size() > 1 && ParseProtocol(ports[1])};
}

PublishedPort ParsePublished(std::string_view text) {
  if (text.starts_with("127.0.0.1:") || text.starts_with("localhost:")) text.remove_prefix(10);
  const auto ports = Split(text, ':');
  if (ports.size() > 2 || text.contains('.'))
    Fail("a port is published on loopback only; write PORT or OUTSIDE:INSIDE");
  return {ParsePort(ports.front()), ParsePort(ports.back())};
}

std::string ParseMethod(std::string_view text) {
  std::string method(Trim(text));
  if (method.empty() || !IsMadeOf(method, "-"))
    Fail("\"{}\" is not a method; write one for each item, such as GET", text);
  for (char& letter : method) letter = static_cast<char>(std::toupper(letter));
  return method;
}

}  // namespace cordon::client
