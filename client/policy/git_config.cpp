#include "client/policy/git_config.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/url.h"
#include "common/policy/rule_index.h"

namespace cordon::client {
namespace {

// What stands before the path in an SSH remote: "git@host:" or "ssh://git@host:22/". Empty for any other.
std::string_view SshPrefix(std::string_view url) {
  const UrlParts parts = UrlParts::Split(url, UrlParts::Syntax::kGitRemote);
  if (parts.scheme != "ssh") return "";
  const std::string_view prefix(url.begin(), parts.path.begin());
  return url.substr(0, prefix.size() + (prefix.ends_with(':') ? 0 : 1));
}

}  // namespace

std::string HttpsRemote(std::string_view url) {
  url = Trim(url);
  std::string https(url);
  if (const std::string_view prefix = SshPrefix(url); !prefix.empty()) {
    if (!IsMadeOf(prefix, "@:/._-")) Fail("\"{}\" is not a remote's URL", url);
    const UrlParts parts = UrlParts::Split(url, UrlParts::Syntax::kGitRemote);
    const std::string_view path = url.substr(prefix.size());
    // SSH's port is not that of HTTPS.
    https = fmt::format("{}/{}", parts.host, path.substr(path.starts_with('/') ? 1 : 0));
  }
  const Url parsed = Url::Parse(https);
  const bool lacks_host = !url.contains(':') && !parsed.origin.host.contains('.');
  const bool is_web_page = parsed.path.contains("/-/") ||
                           (parsed.origin.host == "github.com" && std::ranges::count(parsed.path, '/') > 2);
  if (parsed.path.empty() || lacks_host || is_web_page)
    Fail("{} names no repository; write one like https://github.com/acme/widgets", url);
  return parsed.ToString();
}

std::string GitConfig(const Policy& policy, std::string_view gateway_url, std::string_view token) {
  RuleIndex rules;
  for (size_t position = 0; const AllowRule& rule : policy.allow)
    rules.Add(position++, rule.host, rule.ports);
  std::map<std::string, std::set<std::string>> prefixes;
  for (const GitPolicy& repository : policy.git) {
    const Url url = Url::Parse(repository.url);
    const Origin& origin = url.origin;
    // For whole hosts, so that a repository which is not listed gets a refusal that says so, unless another
    // rule lets git reach those by itself.
    const bool is_open = !rules.Candidates({origin.host, origin.port}).empty();
    const std::string path =
        is_open ? url.path.substr(1, url.path.size() - (url.path.ends_with(".git") ? 5 : 1)) : "";
    std::vector<std::string> forms = {Url{origin}.ToString() + "/",
                                      fmt::format("git@{}:", origin.host),
                                      fmt::format("git@{}:/", origin.host),
                                      fmt::format("ssh://git@{}/", origin.host),
                                      fmt::format("ssh://git@{}:22/", origin.host),
                                      fmt::format("ssh://{}/", origin.host)};
    if (const auto given = SshPrefix(repository.given_url); !given.empty()) forms.emplace_back(given);
    for (const auto& form : forms) prefixes[origin.Authority() + "/" + path].insert(form + path);
  }

  std::string config = fmt::format(
      "[http \"{}/git/\"]\n\textraHeader = Authorization: Bearer {}\n\tproxy = \"\"\n"
      "[lfs]\n\tlocksverify = false\n",
      gateway_url, token);
  for (const auto& [host, forms] : prefixes) {
    config += fmt::format("[url \"{}/git/{}\"]\n", gateway_url, host);
    for (const auto& form : forms) config += fmt::format("\tinsteadOf = {}\n", form);
  }
  return config;
}

}  // namespace cordon::client
