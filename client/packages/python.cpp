#include <algorithm>

#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr const char* kPypi = "https://pypi.org/simple";

// Returns the URL to use inside.
std::string AllowIndex(Registries& registries, const std::string& url, RegistryLogin login = {}) {
  if (UrlParts::Split(url).host == "pypi.org") registries.AllowPublic("https://files.pythonhosted.org");
  return registries.Allow(url, login.secret.empty() ? registries.NetrcLogin(url) : std::move(login))
      .UrlWithLogin();
}

struct UvIndex {
  std::string url;
  std::string name;
  bool is_default = false;
  bool is_explicit = false;
};

UvIndex ReadUvIndex(const Setting& table) {
  UvIndex index;
  table.ForEachEntry([&](const std::string& key, const Setting& value) {
    if (key == "url") index.url = value.Text();
    if (key == "name") index.name = value.Text();
    if (key == "default") index.is_default = value.Flag();
    if (key == "explicit") index.is_explicit = value.Flag();
  });
  return index;
}

// In uv's order: its variables, and then its files.
std::vector<UvIndex> ReadUvIndexes(const Registries& registries) {
  std::vector<UvIndex> indexes;
  for (const std::string variable : {"UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL"}) {
    for (const std::string& word : WordsOf(registries.environment().Get(variable))) {
      const size_t url = word.find('=') < word.find(':') ? word.find('=') + 1 : 0;
      indexes.push_back({word.substr(url), word.substr(0, url == 0 ? 0 : url - 1),
                         variable == "UV_DEFAULT_INDEX" || variable == "UV_INDEX_URL"});
    }
  }
  const auto read_key = [&](const std::string& key, const Setting& value) {
    if (key == "index")
      value.ForEachItem([&](const Setting& table) { indexes.push_back(ReadUvIndex(table)); });
    if (key != "index-url" && key != "extra-index-url") return;
    for (const std::string& url : value.Texts()) indexes.push_back({url, "", key == "index-url"});
  };
  const std::string chosen = registries.environment().Get("UV_CONFIG_FILE");
  for (const fs::path& file :
       {chosen.empty() ? registries.ConfigHome() / "uv/uv.toml" : registries.environment().Absolute(chosen),
        fs::path("/etc/uv/uv.toml")})
    ReadToml(ReadConfigFile(file), file.native(), [&](const Setting& top) { top.ForEachEntry(read_key); });
  return indexes;
}

RegistryLogin UvLogin(const Environment& environment, std::string name) {
  for (char& letter : name)
    letter = static_cast<char>(std::isalnum(static_cast<uint8_t>(letter)) != 0 ? std::toupper(letter) : '_');
  return {environment.Get("UV_INDEX_" + name + "_PASSWORD"), "Basic",
          environment.Get("UV_INDEX_" + name + "_USERNAME")};
}

// conda prints a channel as its parts, and mamba as a URL.
std::string CondaUrl(const json::value& channel) {
  if (!channel.is_object()) return std::string(TextOf(channel));
  const auto part = [&](const char* name) { return TextOf(Field(channel, name)); };
  return fmt::format("{}://{}{}{}{}{}{}{}", part("scheme"), part("auth"), part("auth").empty() ? "" : "@",
                     part("location"), part("token").empty() ? "" : "/t/", part("token"),
                     part("name").empty() ? "" : "/", part("name"));
}

// mamba prints a password as asterisks, so it must be read where the user wrote it.
std::string WithPassword(const Registries& registries, const std::string& url) {
  constexpr std::string_view kMask = ":*****@";
  const size_t mask = url.find(kMask);
  if (mask == std::string::npos) return url;
  const std::string before = url.substr(0, mask + 1);
  const std::string after = fmt::format("@{}", UrlParts::Split(url).authority);
  for (const fs::path& file :
       {fs::path(registries.environment().Get("CONDARC")), registries.Home() / ".mambarc",
        registries.Home() / ".condarc", registries.ConfigHome() / "conda/.condarc"}) {
    const std::string text = file.empty() ? "" : ReadConfigFile(file);
    for (const std::string_view line : Split(text, '\n')) {
      const size_t end = line.find(after);
      const size_t start = end == std::string_view::npos ? end : line.rfind(before, end);
      if (start != std::string_view::npos)
        return std::string(line.substr(start, end - start)) + url.substr(mask + kMask.size() - 1);
    }
  }
  Fail("mamba does not show the password of {}; put that login in ~/.netrc instead", url);
}

std::string AllowChannel(Registries& registries, const std::string& shown) {
  const std::string url = WithPassword(registries, shown);
  if (url.contains("/t/"))
    Fail("a channel's URL has a token in its path, which the agent would see; use a login instead");
  return url.starts_with("http") ? registries.Allow(url, registries.NetrcLogin(url)).UrlWithLogin() : url;
}

json::value ReadCondaConfig(const Registries& registries) {
  if (registries.HasTool("conda")) return ParseJson(registries.Ask("conda", {"config", "--show", "--json"}));
  return ParseJson(registries.Ask(registries.HasTool("mamba") ? "mamba" : "micromamba",
                                  {"config", "list", "--all", "--json"}));
}

}  // namespace

void SetUpPip(Registries& registries) {
  std::map<std::string, std::string> config = {{"index-url", kPypi}};
  const std::string listed = registries.Ask("python3", {"-m", "pip", "config", "list"});
  // Later sections win.
  for (const std::string section : {"global.", "install.", ":env:."}) {
    for (const auto line : Split(listed, '\n')) {
      const size_t equals = line.find("='");
      if (!line.starts_with(section) || equals == std::string_view::npos) continue;
      config[std::string(line.substr(section.size(), equals - section.size()))] =
          Replaced(std::string(line.substr(equals + 2, line.size() - equals - 3)), "\\n", " ");
    }
  }
  auto& env = registries.settings.env;
  for (const auto& [key, variable] :
       {std::pair{"index-url", "INDEX_URL"}, {"extra-index-url", "EXTRA_INDEX_URL"}}) {
    std::vector<std::string> urls;
    for (const std::string& url : WordsOf(config[key])) {
      if (url.starts_with("http")) urls.push_back(AllowIndex(registries, url));
    }
    if (!urls.empty())
      env[std::string("PIP_") + variable] = env[std::string("UV_") + variable] = Join(urls, " ");
  }
  if (config.contains("trusted-host")) env["PIP_TRUSTED_HOST"] = config["trusted-host"];
  if (config.contains("cert")) registries.settings.certificate_files["pip's cert"] = config["cert"];
}

void SetUpUv(Registries& registries) {
  std::vector<UvIndex> indexes = ReadUvIndexes(registries);
  if (indexes.empty() && registries.settings.env.contains("UV_INDEX_URL")) return;
  if (std::ranges::none_of(indexes, &UvIndex::is_default)) indexes.push_back({kPypi, "", true});
  for (const char* pips : {"UV_INDEX_URL", "UV_EXTRA_INDEX_URL"}) registries.settings.env.erase(pips);
  std::string& inside = registries.settings.home_files[".config/uv/uv.toml"];
  for (bool has_default = false; const UvIndex& index : indexes) {
    if (!index.url.starts_with("http") || (index.is_default && std::exchange(has_default, true))) continue;
    const std::string url = AllowIndex(registries, index.url, UvLogin(registries.environment(), index.name));
    inside += fmt::format("[[index]]\nurl = \"{}\"\ndefault = {}\nexplicit = {}\n", url, index.is_default,
                          index.is_explicit);
    if (!index.name.empty()) inside += fmt::format("name = {}\n", ToJson(json::string(index.name)));
  }
}

void SetUpConda(Registries& registries) {
  const json::value config = ReadCondaConfig(registries);
  const std::string alias = CondaUrl(Field(config, "channel_alias"));
  json::array channels;
  json::object inside = {{"envs_dirs", json::array{fmt::format("{}/.conda/envs", guest::kHome)}},
                         {"pkgs_dirs", json::array{fmt::format("{}/.conda/pkgs", guest::kHome)}},
                         {"notify_outdated_conda", false}};
  for (const json::value& listed : ItemsOf(Field(config, "channels"))) {
    const std::string name = CondaUrl(listed);
    channels.emplace_back(AllowChannel(registries, name));
    if (name.contains("://") || name == "nodefaults") continue;
    if (name == "defaults") {
      json::array defaults;
      for (const json::value& channel : ItemsOf(Field(config, "default_channels")))
        defaults.emplace_back(AllowChannel(registries, CondaUrl(channel)));
      inside["default_channels"] = std::move(defaults);
    } else if (const std::string custom = CondaUrl(Field(Field(config, "custom_channels"), name));
               !custom.empty()) {
      const std::string base =
          custom.ends_with("/" + name) ? custom.substr(0, custom.size() - name.size() - 1) : custom;
      inside.emplace("custom_channels", json::object()).first->value().as_object()[name] =
          AllowChannel(registries, base);
    } else if (!inside.contains("channel_alias")) {
      inside["channel_alias"] = AllowChannel(registries, alias);
    }
  }
  if (channels.empty())
    Fail("your conda configuration names no channel; add one to `channels` in ~/.condarc");
  inside["channels"] = std::move(channels);
  registries.settings.home_files[".condarc"] = ToJson(inside);  // JSON is YAML too.
}

}  // namespace cordon::client
