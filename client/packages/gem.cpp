#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr std::string_view kRubyGems = "https://rubygems.org/";

// Bundler's name for a setting about a host or a URL.
std::string BundlerKey(std::string_view subject) {
  std::string key = "BUNDLE_" + Replaced(Replaced(std::string(subject), ".", "__"), "-", "___");
  for (char& letter : key) letter = static_cast<char>(std::toupper(letter));
  return key;
}

}  // namespace

void SetUpGem(Registries& registries) {
  const json::value bundler = ReadYamlFile(registries.Home() / ".bundle/config");
  const auto bundlers = [&](std::string_view subject) {
    const std::string set = registries.environment().Get(BundlerKey(subject));
    return set.empty() ? std::string(TextOf(Field(bundler, BundlerKey(subject)))) : set;
  };
  const auto allow = [&](std::string_view url) {
    const UrlParts parts = UrlParts::Split(url);
    if (parts.host == "rubygems.org") registries.AllowPublic("https://index.rubygems.org");
    const std::string login = bundlers(parts.host);
    const size_t colon = login.find(':');
    const Registry registry = registries.Allow(
        url, {login.substr(colon + 1), "Basic", colon == std::string::npos ? "" : login.substr(0, colon)});
    if (!registry.placeholder.empty()) {
      registries.settings.env[BundlerKey(UrlParts::Split(registry.url).host)] =
          "token:" + registry.placeholder;
    }
    return registry.UrlWithLogin();
  };

  json::value listed = json::array{kRubyGems};
  for (const fs::path& file :
       {fs::path("/etc/gemrc"), registries.ConfigHome() / "gem/gemrc", registries.Home() / ".gemrc"}) {
    if (const json::value config = ReadYamlFile(file); Field(config, ":sources").is_array())
      listed = Field(config, ":sources");
  }
  std::string& inside = registries.settings.home_files[".gemrc"] = ":sources:\n";
  for (const json::value& source : ItemsOf(listed))
    inside += fmt::format("- \"{}\"\n", allow(TextOf(source)));
  for (const std::string& subject : {std::string("mirror.all"), "mirror." + std::string(kRubyGems)}) {
    if (const std::string mirror = bundlers(subject); mirror.starts_with("http")) {
      registries.settings.home_files[".bundle/config"] +=
          fmt::format("{}: \"{}\"\n", BundlerKey(subject), allow(mirror));
    }
  }
  // The system's folder of gems is read-only.
  inside += fmt::format("gem: --bindir {}/.local/bin\n", guest::kHome);
  registries.settings.env["GEM_HOME"] = fmt::format("{}/.gem", guest::kHome);
}

}  // namespace cordon::client
