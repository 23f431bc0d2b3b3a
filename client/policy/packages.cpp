#include "client/policy/packages.h"

#include <algorithm>
#include <array>

#include "client/host/tools.h"
#include "client/policy/lookup.h"
#include "common/net/url.h"
#include "common/policy/rules.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

class Registries {
 public:
  Registries(const Environment& environment, Policy& policy) : environment_(&environment), policy_(&policy) {}

  PackageSettings settings;

  void AddNpm() {
    const json::value config = ParseJson(Ask("npm", {"config", "list", "--json"}));
    const std::string own = ReadIfThere(std::string(TextOf(Field(config, "userconfig"))));
    std::string inside = "audit=false\nfund=false\nupdate-notifier=false\n";  // An audit is a POST.
    if (!config.is_object()) Fail(Code::kToolFailed, "`npm config list --json` printed no settings");
    for (const auto& setting : config.get_object()) {
      if (setting.key() != "registry" && !setting.key().ends_with(":registry")) continue;
      const std::string url = Allow(TextOf(setting.value()));
      inside += fmt::format("{}={}\n", std::string_view(setting.key()), url);
      for (const auto line : Split(own, '\n')) {
        const std::string_view scope = line.substr(0, line.find(":_authToken="));
        if (scope == line || !scope.starts_with("//") || !(url + "/").contains(scope)) continue;
        std::string token(Trim(line.substr(line.find('=') + 1)));
        std::erase(token, '"');
        if (token.starts_with("${")) token = environment_->Get(token.substr(2, token.size() - 3));
        if (!token.empty()) inside += fmt::format("{}:_authToken={}\n", scope, AddSecret(token));
      }
    }
    settings.home_files[".npmrc"] = inside;
  }

  void AddPip() {
    std::map<std::string, std::string> config = {{"index-url", "https://pypi.org/simple"}};
    const std::string listed = Ask("python3", {"-m", "pip", "config", "list"});
    // Later sections win.
    for (const std::string section : {"global.", "install.", ":env:."}) {
      for (const auto line : Split(listed, '\n')) {
        const size_t equals = line.find("='");
        if (!line.starts_with(section) || equals == std::string_view::npos) continue;
        config[std::string(line.substr(section.size(), equals - section.size()))] =
            line.substr(equals + 2, line.size() - equals - 3);
      }
    }
    for (const auto& [key, variable] :
         {std::pair{"index-url", "INDEX_URL"}, {"extra-index-url", "EXTRA_INDEX_URL"}}) {
      std::vector<std::string> urls;
      const std::string given = Replaced(config[key], "\\n", " ");
      for (const auto url : Split(given, ' ')) {
        if (url.starts_with("http")) urls.push_back(Allow(url));
        if (UrlParts::Split(url).host == "pypi.org") Allow("https://files.pythonhosted.org");
      }
      if (!urls.empty()) {
        settings.env[std::string("PIP_") + variable] = settings.env[std::string("UV_") + variable] =
            Join(urls, " ");
      }
    }
    if (config.contains("trusted-host"))
      settings.env["PIP_TRUSTED_HOST"] = Replaced(config["trusted-host"], "\\n", " ");
  }

  void AddCargo() {
    const fs::path home =
        environment_->Absolute(environment_->Get("CARGO_HOME").empty() ? environment_->Get("HOME") + "/.cargo"
                                                                       : environment_->Get("CARGO_HOME"));
    std::string inside;
    bool replaces_default = false;
    const auto read_table = [&](std::string_view kind, const Setting& tables) {
      tables.ForEachEntry([&](const std::string& name, const Setting& table) {
        std::string lines;
        table.ForEachEntry([&](const std::string& key, const Setting& value) {
          if (key != "replace-with" && key != "registry" && key != "index") return;
          if (key != "replace-with" && !value.Text().starts_with("sparse+"))
            Fail("only a sparse registry can be read without git");
          replaces_default = replaces_default || (key == "replace-with" && name == "crates-io");
          lines += fmt::format(
              "{} = {}\n", key,
              ToJson(json::string(key == "replace-with" ? value.Text()
                                                        : "sparse+" + Allow(value.Text().substr(7)))));
        });
        inside += fmt::format("[{}.{}]\n{}", kind, ToJson(json::string(name)), lines);
      });
    };
    ReadToml(ReadIfThere(home / "config.toml"), (home / "config.toml").native(), [&](const Setting& top) {
      top.ForEachEntry([&](const std::string& kind, const Setting& tables) {
        if (kind == "source" || kind == "registries") read_table(kind, tables);
      });
    });
    settings.home_files[".cargo/config.toml"] = inside;
    if (replaces_default) return;
    for (const char* url : {"https://index.crates.io", "https://static.crates.io"}) Allow(url);
  }

  void AddGo() {
    const json::value config = ParseJson(Ask("go", {"env", "-json", "GOPROXY", "GOSUMDB", "GONOSUMDB"}));
    const std::string proxies = Replaced(std::string(TextOf(Field(config, "GOPROXY"))), "|", ",");
    std::vector<std::string> urls;
    for (const auto url : Split(proxies, ',')) {
      if (url.starts_with("http")) urls.push_back(Allow(url));
    }
    if (urls.empty())
      Fail("GOPROXY names no proxy, so modules could come from any host; allow each with --allow");
    settings.env["GOPROXY"] = Join(urls, ",");
    for (const char* name : {"GOSUMDB", "GONOSUMDB"}) settings.env[name] = TextOf(Field(config, name));
    if (settings.env["GOSUMDB"] == "sum.golang.org") Allow("https://sum.golang.org");
  }

 private:
  static std::string ReadIfThere(const fs::path& file) {
    return fs::is_regular_file(file) ? ReadFile(file, kMaxTomlSize) : "";
  }

  // In the root folder, where there is no project.
  std::string Ask(const std::string& tool, std::vector<std::string> arguments) const {
    return RunAsCaller(*environment_, tool, std::move(arguments),
                       {.folder = "/", .purpose = "read which registries you use"});
  }

  // Gives the last rule a secret, and returns a reference to its placeholder.
  std::string AddSecret(std::string secret) {
    AllowRule& rule = policy_->allow.back();
    rule.secret.value = std::move(secret);
    rule.placeholder = fmt::format("CORDON_REGISTRY_{}", policy_->allow.size());
    return fmt::format("${{{}}}", rule.placeholder);
  }

  // Returns the URL to use inside.
  std::string Allow(std::string_view given) {
    const UrlParts parts = UrlParts::Split(given);
    const std::string_view login = parts.login.value_or("");
    const std::string scheme = (parts.scheme.empty() ? "https" : parts.scheme) + "://";
    Url url = Url::Parse(
        fmt::format("{}{}{}{}{}", scheme, parts.authority, parts.path, parts.query, parts.fragment));
    if (url.origin.IsLoopback()) url.origin.host = kHostService;
    // The caller named it, so it may well be on their own network.
    policy_->allow.push_back({.host = NormalHost(url.origin.host),
                              .ports = {url.origin.port},
                              .is_private = true,
                              .methods = {"GET", "HEAD"},
                              .origin = kPackagesOrigin});

    const size_t user = login.find(':') + 1;
    const std::string inside = login.empty() ? ""
                                             : fmt::format("{}{}@", login.substr(0, user),
                                                           AddSecret(PercentDecoded(login.substr(user))));
    return fmt::format("{}{}{}{}{}", scheme, inside, url.origin.Authority(), url.path,
                       given.ends_with('/') ? "/" : "");
  }

  const Environment* environment_;
  Policy* policy_;
};

struct PackageManager {
  std::string_view name;
  void (Registries::*add)();
};

constexpr auto kManagers = std::to_array<PackageManager>({{"npm", &Registries::AddNpm},
                                                          {"pip", &Registries::AddPip},
                                                          {"cargo", &Registries::AddCargo},
                                                          {"go", &Registries::AddGo}});

}  // namespace

void AddPackages(Policy& policy, std::string_view names) {
  for (const auto given : Split(names, ',')) {
    const std::string_view name = FindNamed(kManagers, given, "package manager").name;
    if (std::ranges::count(policy.packages, name) == 0) policy.packages.emplace_back(name);
  }
}

PackageSettings AllowRegistries(const Environment& environment, Policy& policy) {
  Registries registries(environment, policy);
  for (const auto& name : policy.packages) {
    try {
      (registries.*FindNamed(kManagers, name, "package manager").add)();
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("--packages {}: {}", name, error.what()), error.facts());
    }
  }
  return std::move(registries.settings);
}

}  // namespace cordon::client
