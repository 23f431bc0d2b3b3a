#include "client/packages/registries.h"

#include <unistd.h>
#include <yaml.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "client/host/tools.h"
#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/host/requirements.h"
#include "common/net/url.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

// `budget` counts the nodes, since an alias can repeat one, or hold itself.
json::value YamlValue(yaml_document_t& document, int id, int& budget) {
  const yaml_node_t* node = yaml_document_get_node(&document, id);
  if (!node) return {};
  if (--budget < 0) Fail("it has too many values");
  if (node->type == YAML_SCALAR_NODE)
    return json::string(reinterpret_cast<const char*>(node->data.scalar.value), node->data.scalar.length);
  if (node->type == YAML_SEQUENCE_NODE) {
    json::array items;
    for (const int item : std::span(node->data.sequence.items.start, node->data.sequence.items.top))
      items.push_back(YamlValue(document, item, budget));
    return items;
  }
  json::object fields;
  for (const auto& [key, value] : std::span(node->data.mapping.pairs.start, node->data.mapping.pairs.top)) {
    const json::value name = YamlValue(document, key, budget);
    fields[TextOf(name)] = YamlValue(document, value, budget);
  }
  return fields;
}

Url WithoutLogin(const UrlParts& parts) {
  return Url::Parse(fmt::format("{}://{}{}{}{}", parts.scheme.empty() ? "https" : parts.scheme,
                                parts.authority, parts.path, parts.query, parts.fragment));
}

AllowRule ReadOnlyRule(const Origin& origin) {
  return {.host = NormalHost(origin.host),
          .ports = {origin.port},
          .methods = {"GET", "HEAD"},
          .follow_redirects = true,
          .origin = kPackagesOrigin};
}

}  // namespace

std::vector<std::string> WordsOf(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string ReadConfigFile(const fs::path& file) {
  std::error_code closed;
  if (!fs::is_regular_file(file, closed) || access(file.c_str(), R_OK) < 0) return "";
  return Replaced(std::string(WithoutByteOrderMark(ReadFile(file, kMiB))), "\r\n", "\n");
}

json::value ReadYamlFile(const fs::path& file) {
  const std::string text = ReadConfigFile(file);
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  const Owned<yaml_parser_t, yaml_parser_delete> own_parser(&parser);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  yaml_document_t document;
  if (yaml_parser_load(&parser, &document) == 0)
    Fail("{}:{}: {}", file.native(), parser.problem_mark.line + 1, parser.problem);
  const Owned<yaml_document_t, yaml_document_delete> own_document(&document);
  int budget = 5000;
  return YamlValue(document, 1, budget);
}

RegistryLogin LoginInNetrc(std::string_view netrc, std::string_view url) {
  const UrlParts wanted = UrlParts::Split(url);
  const auto words = WordsOf(netrc);
  RegistryLogin login;
  bool is_its_entry = false;
  for (size_t at = 0; at + 1 < words.size(); ++at) {
    if (words[at] == "machine" || words[at] == "default") {
      if (!login.secret.empty()) break;
      const UrlParts machine = UrlParts::Split(words[at + 1]);
      is_its_entry = words[at] == "machine" && EqualsIgnoringCase(machine.host, wanted.host) &&
                     (!machine.port || machine.port == wanted.port) &&
                     (std::string(wanted.path) + "/").starts_with(machine.path);
    }
    if (is_its_entry && words[at] == "login") login.username = words[at + 1];
    if (is_its_entry && words[at] == "password") login.secret = words[at + 1];
    if (words[at] == "login" || words[at] == "password") ++at;
  }
  return login;
}

std::string Registry::UrlWithLogin() const {
  if (placeholder.empty()) return url;
  return std::string(url).insert(
      url.find("://") + 3,
      fmt::format("{}:{}@", username.empty() ? "token" : PercentEncoded(username), placeholder));
}

fs::path Registries::ConfigHome() const {
  const std::string chosen = environment_->Get("XDG_CONFIG_HOME");
  return chosen.empty() ? Home() / ".config" : environment_->Absolute(chosen);
}

bool Registries::HasTool(std::string_view name) const {
  return host::FindProgram(name, environment_->Get("PATH")).has_value();
}

std::string Registries::Ask(const std::string& tool, std::vector<std::string> arguments) const {
  return RunAsCaller(*environment_, tool, std::move(arguments),
                     {.folder = "/", .purpose = "read which registries you use"});
}

std::string Registries::Expanded(std::string_view text) const {
  const size_t start = text.find("${");
  const size_t end = text.find('}', start);
  if (end == std::string_view::npos) return std::string(text);
  const std::string_view inner = text.substr(start + 2, end - start - 2);
  // Yarn takes ${NAME:-default}, npm ${NAME?}, and Maven ${env.NAME}.
  const size_t dash = inner.find('-');
  const std::string_view name = inner.substr(0, inner.find_first_of(":-?"));
  std::string value = environment_->Get(name.substr(name.starts_with("env.") ? 4 : 0));
  if (value.empty() && dash != std::string_view::npos) value = inner.substr(dash + 1);
  return std::string(text.substr(0, start)) + value + Expanded(text.substr(end + 1));
}

RegistryLogin Registries::NetrcLogin(std::string_view url) const {
  const std::string chosen = environment_->Get("NETRC");
  return LoginInNetrc(ReadConfigFile(chosen.empty() ? Home() / ".netrc" : environment_->Absolute(chosen)),
                      url);
}

Registry Registries::Allow(std::string_view url, RegistryLogin login) {
  const UrlParts parts = UrlParts::Split(url);
  Url inside = WithoutLogin(parts);
  if (inside.origin.IsLoopback()) inside.origin.host = kHostService;
  if (const std::string_view given = parts.login.value_or(""); !given.empty()) {
    const size_t colon = given.find(':');
    const bool has_password = colon < given.size() - 1;
    login = has_password ? RegistryLogin{PercentDecoded(given.substr(colon + 1)), "Basic",
                                         PercentDecoded(given.substr(0, colon))}
                         : RegistryLogin{PercentDecoded(given.substr(0, colon))};
  }

  AllowRule& rule = policy_->allow.emplace_back(ReadOnlyRule(inside.origin));
  rule.is_private = true;  // The caller named it, so it may well be on their own network.
  Registry registry{inside.ToString() + (url.ends_with('/') ? "/" : "")};
  if (login.secret.empty()) return registry;
  // A forge's token would open its whole API, with the secrets of its CI.
  if (inside.path.starts_with("/api/") && (inside.path + "/").contains("/packages/")) {
    rule.paths = {"/api/packages/**", "/api/v4/packages/**", "/api/v4/projects/*/packages/**",
                  "/api/v4/groups/*/-/packages/**"};
  }
  rule.secret.value = std::move(login.secret);
  rule.scheme = login.scheme;
  rule.username = registry.username = login.username;
  rule.placeholder = fmt::format("CORDON_REGISTRY_{}", policy_->allow.size());
  registry.placeholder = fmt::format("${{{}}}", rule.placeholder);
  return registry;
}

void Registries::AllowPublic(std::string_view url) {
  const Origin origin = WithoutLogin(UrlParts::Split(url)).origin;
  if (!IsInternal(origin.host)) policy_->allow.push_back(ReadOnlyRule(origin));
}

}  // namespace cordon::client
