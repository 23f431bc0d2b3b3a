#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr std::string_view kYarnsRegistry = "https://registry.yarnpkg.com";

struct NpmSource {
  std::string url;
  RegistryLogin login;
};
// By scope, such as "@acme". The default one has none.
using NpmSources = std::map<std::string, NpmSource>;
using NpmSettings = std::map<std::string, std::string>;

// The lines "KEY=VALUE" of an .npmrc, or "KEY VALUE" of a .yarnrc.
NpmSettings SettingsIn(const Registries& registries, const fs::path& file, char separator = '=') {
  NpmSettings settings;
  std::string text = ReadConfigFile(file);
  std::erase(text, '"');
  for (const auto line : Split(text, '\n')) {
    if (const size_t at = line.find(separator); at != std::string_view::npos)
      settings[std::string(Trim(line.substr(0, at)))] = registries.Expanded(Trim(line.substr(at + 1)));
  }
  return settings;
}

RegistryLogin BasicLogin(const std::string& user_and_password) {
  const size_t colon = user_and_password.find(':');
  return {user_and_password.substr(colon + 1), "Basic",
          colon == std::string::npos ? "" : user_and_password.substr(0, colon)};
}

// The settings for the longest part of the URL, such as //host/path/:_authToken.
RegistryLogin NpmLogin(const NpmSettings& settings, const std::string& url) {
  const UrlParts parts = UrlParts::Split(url);
  for (std::string scope = fmt::format("//{}{}/", parts.authority, parts.path); scope.size() > 2;
       scope.pop_back()) {
    if (scope.size() < 2 + parts.authority.size()) break;
    const auto setting = [&](const char* name) {
      return settings.contains(scope + name) ? settings.at(scope + name) : "";
    };
    if (!setting(":_authToken").empty()) return {setting(":_authToken"), "Bearer"};
    if (!setting(":_auth").empty()) return BasicLogin(FromBase64(setting(":_auth")));
    if (!setting(":_password").empty())
      return {FromBase64(setting(":_password")), "Basic", setting(":username")};
  }
  return {};
}

std::optional<std::string> ScopeOfKey(std::string_view key) {
  if (key == "registry") return "";
  return key.ends_with(":registry") ? std::optional(std::string(key.substr(0, key.find(':')))) : std::nullopt;
}

// npm does not print credentials, so those come from its files.
NpmSources ReadNpm(Registries& registries, const std::string& tool) {
  const json::value config = ParseJson(registries.Ask(tool, {"config", "list", "--json"}));
  if (!config.is_object()) Fail(Code::kToolFailed, "`{} config list --json` printed no settings", tool);
  const std::string_view own_file = TextOf(Field(config, "userconfig"));
  NpmSettings own = SettingsIn(registries, own_file.empty() ? registries.Home() / ".npmrc" : own_file);
  own.merge(SettingsIn(registries, TextOf(Field(config, "globalconfig"))));
  if (const auto file = TextOf(Field(config, "cafile")); !file.empty())
    registries.settings.certificate_files["npm's cafile"] = file;

  NpmSources sources;
  for (const auto& setting : config.get_object()) {
    const std::string url(TextOf(setting.value()));
    if (const auto scope = ScopeOfKey(setting.key())) sources[*scope] = {url, NpmLogin(own, url)};
  }
  // With no registry chosen, Yarn uses its own name for npm's, and writes that into lock files.
  const Environment& environment = registries.environment();
  if (!own.contains("registry") &&
      (environment.Get("npm_config_registry") + environment.Get("NPM_CONFIG_REGISTRY")).empty())
    registries.AllowPublic(kYarnsRegistry);
  return sources;
}

NpmSources ReadNpmIfThere(Registries& registries) {
  return registries.HasTool("npm") ? ReadNpm(registries, "npm") : NpmSources();
}

// Whatever form a client sends a placeholder in, the gateway sends the credential in its own.
void WriteJavaScriptSettings(Registries& registries, const NpmSources& sources, bool is_for_yarn = false) {
  if (!sources.contains(""))
    Fail("no registry is configured, and npm is not there to name the usual one; install npm");
  std::string npmrc;
  std::string yarnrc;
  json::object berry = {{"enableTelemetry", false}};
  for (const auto& [scope, source] : sources) {
    const Registry registry = registries.Allow(source.url, source.login);
    const UrlParts parts = UrlParts::Split(registry.url);
    const std::string key = scope.empty() ? "registry" : scope + ":registry";
    npmrc += fmt::format("{}={}\n", key, registry.url);
    yarnrc += fmt::format("\"{}\" \"{}\"\n", key, registry.url);
    json::object entry = {{"npmRegistryServer", registry.url}};
    if (!registry.placeholder.empty()) {
      npmrc += fmt::format("//{}{}{}:_authToken={}\n", parts.authority, parts.path,
                           parts.path.ends_with('/') ? "" : "/", registry.placeholder);
      yarnrc += "always-auth true\n";
      entry.insert({{"npmAuthToken", registry.placeholder}, {"npmAlwaysAuth", true}});
    }
    if (parts.scheme == "http") berry["unsafeHttpWhitelist"] = json::array{"*"};
    if (scope.empty()) {
      berry.insert(entry.begin(), entry.end());
    } else {
      berry.emplace("npmScopes", json::object()).first->value().as_object()[scope.substr(1)] = entry;
    }
  }
  auto& files = registries.settings.home_files;
  // An audit is a POST. The prefix is where `npm install -g` can write, and is on the PATH.
  files.try_emplace(
      ".npmrc",
      fmt::format("audit=false\nfund=false\nupdate-notifier=false\nprefix={}/.local\n", guest::kHome));
  files[".npmrc"] += npmrc;
  files[".local/lib/.keep"];
  if (is_for_yarn || !files.contains(".yarnrc")) {
    files[".yarnrc"] = yarnrc + "disable-self-update-check true\n";
    files[".yarnrc.yml"] = ToJson(berry);  // JSON is YAML too.
  }
}

RegistryLogin YarnLogin(const Registries& registries, const json::value& entry) {
  const auto setting = [&](const char* key) { return registries.Expanded(TextOf(Field(entry, key))); };
  if (!setting("npmAuthToken").empty()) return {setting("npmAuthToken"), "Bearer"};
  const std::string ident = setting("npmAuthIdent");
  return BasicLogin(ident.contains(':') ? ident : FromBase64(ident));
}

void AddYarnEntry(const Registries& registries, const json::value& config, const json::value& entry,
                  NpmSource& source) {
  const std::string url = registries.Expanded(TextOf(Field(entry, "npmRegistryServer")));
  if (!url.empty() && url != source.url) source = {url};
  if (const auto* servers = Field(config, "npmRegistries").if_object()) {
    for (const auto& server : *servers) {
      const auto place = [](std::string_view link) {
        return fs::path(link.substr(std::min(link.find("//"), link.size()))) / "";
      };
      if (place(server.key()) == place(source.url)) source.login = YarnLogin(registries, server.value());
    }
  }
  if (RegistryLogin login = YarnLogin(registries, entry); !login.secret.empty())
    source.login = std::move(login);
}

NpmSource BunSource(const Registries& registries, const Setting& value) {
  if (!value.IsTable()) return {value.Text()};
  std::map<std::string, std::string> fields;
  value.ForEachEntry([&](const std::string& key, const Setting& field) {
    fields[key] =
        field.Text().starts_with('$') ? registries.environment().Get(field.Text().substr(1)) : field.Text();
  });
  if (!fields["token"].empty()) return {fields["url"], {fields["token"], "Bearer"}};
  return {fields["url"], {fields["password"], "Basic", fields["username"]}};
}

}  // namespace

void SetUpNpm(Registries& registries) { WriteJavaScriptSettings(registries, ReadNpm(registries, "npm")); }

void SetUpPnpm(Registries& registries) {
  WriteJavaScriptSettings(registries, ReadNpm(registries, registries.HasTool("pnpm") ? "pnpm" : "npm"));
}

void SetUpYarn(Registries& registries) {
  NpmSources sources = ReadNpmIfThere(registries);
  sources.try_emplace("", std::string(kYarnsRegistry));
  const NpmSettings npmrc = SettingsIn(registries, registries.Home() / ".npmrc");
  for (const auto& [key, url] : SettingsIn(registries, registries.Home() / ".yarnrc", ' ')) {
    if (const auto scope = ScopeOfKey(key)) sources[*scope] = {url, NpmLogin(npmrc, url)};
  }
  json::value config = ReadYamlFile(registries.Home() / ".yarnrc.yml");
  if (!config.is_object()) config.emplace_object();
  for (const auto& [variable, key] : {std::pair{"YARN_NPM_REGISTRY_SERVER", "npmRegistryServer"},
                                      {"YARN_NPM_AUTH_TOKEN", "npmAuthToken"}}) {
    if (const std::string value = registries.environment().Get(variable); !value.empty())
      config.get_object()[key] = value;
  }
  AddYarnEntry(registries, config, config, sources[""]);
  if (const auto* scopes = Field(config, "npmScopes").if_object()) {
    for (const auto& scope : *scopes) {
      NpmSource& source = sources.try_emplace("@" + std::string(scope.key()), sources[""]).first->second;
      AddYarnEntry(registries, config, scope.value(), source);
    }
  }
  WriteJavaScriptSettings(registries, sources, true);
}

void SetUpBun(Registries& registries) {
  NpmSources sources = ReadNpmIfThere(registries);
  const auto read_install = [&](const std::string& key, const Setting& value) {
    if (key == "registry") sources[""] = BunSource(registries, value);
    if (key != "scopes") return;
    value.ForEachEntry([&](const std::string& scope, const Setting& source) {
      sources[scope.starts_with('@') ? scope : "@" + scope] = BunSource(registries, source);
    });
  };
  for (const fs::path& file :
       {registries.ConfigHome() / ".bunfig.toml", registries.Home() / ".bunfig.toml"}) {
    ReadToml(ReadConfigFile(file), file.native(), [&](const Setting& top) {
      top.ForEachEntry([&](const std::string& name, const Setting& table) {
        if (name == "install") table.ForEachEntry(read_install);
      });
    });
  }
  WriteJavaScriptSettings(registries, sources);
}

}  // namespace cordon::client
