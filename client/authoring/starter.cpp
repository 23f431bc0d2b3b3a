#include "client/authoring/starter.h"

#include <algorithm>
#include <array>

#include "client/authoring/text.h"
#include "client/host/tools.h"
#include "client/policy/values.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/url.h"

namespace cordon::client {
namespace {

constexpr auto kManagersByFile =
    std::to_array<std::pair<const char*, const char*>>({{"package-lock.json", "npm"},
                                                        {"yarn.lock", "yarn"},
                                                        {"pnpm-lock.yaml", "pnpm"},
                                                        {"bun.lock", "bun"},
                                                        {"uv.lock", "uv"},
                                                        {"requirements.txt", "pip"},
                                                        {"pyproject.toml", "pip"},
                                                        {"environment.yml", "conda"},
                                                        {"Cargo.toml", "cargo"},
                                                        {"go.mod", "go"},
                                                        {"pom.xml", "maven"},
                                                        {"Gemfile", "gem"}});

// Without any login in it. Empty if it has none that a run could use.
std::string RemoteOf(const Environment& environment, const fs::path& project) {
  try {
    std::string given(Trim(RunAsCaller(environment, "git", {"config", "remote.origin.url"},
                                       {.folder = project, .quiet = true})));
    if (const UrlParts parts = UrlParts::Split(given); parts.login && parts.scheme.starts_with("http"))
      given = Replaced(given, given.substr(0, given.find('@') + 1), fmt::format("{}://", parts.scheme));
    Policy policy;
    ApplyGit(policy, given);
    Validate(policy.git.front());
    return given.starts_with("git@") || given.starts_with("ssh://git@") ? given : policy.git.front().url;
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

std::string StarterPolicy(const Environment& environment, const fs::path& project) {
  json::array managers;
  for (const auto& [file, manager] : kManagersByFile) {
    if (fs::exists(project / file) && std::ranges::count(managers, json::value(manager)) == 0)
      managers.emplace_back(manager);
  }
  std::string text =
      "# What an agent may do in this project. After a change, run `cordon trust`.\nversion = 1\n";
  if (!managers.empty()) {
    text += fmt::format(
        "\n# Install from your registries, and publish nothing.\npackages = {0}\n"
        "# Keep the downloads for this project's next run.\n# caches = {0}\n",
        TomlValue(managers));
  }
  text += "\n# [limits]\n# budget = 10  # Dollars for each run.\n";
  if (const std::string remote = RemoteOf(environment, project); !remote.empty()) {
    text += fmt::format(
        "\n# Fetch the repository. Your credential stays outside.\n[[git]]\nurl = {}\n# push = "
        "[\"agent/*\"]\n",
        TomlString(remote));
  }
  return text + "\n# Any other host needs a rule.\n# [[allow]]\n# host = \"docs.python.org\"\n";
}

}  // namespace cordon::client
