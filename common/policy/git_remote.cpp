#include "common/policy/git_remote.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/url.h"

namespace cordon {
namespace {

// SSH's port is never that of HTTPS, and some forges use another host or path too.
std::string HttpsFormOf(const SshRemote& remote) {
  const std::string host = Lowercase(remote.host);
  const std::string path = remote.path.substr(remote.path.starts_with('/') ? 1 : 0);
  const auto segments = Split(path, '/');
  if (segments.size() == 4 && segments[0] == "v3") {
    if (host == "ssh.dev.azure.com")
      return fmt::format("dev.azure.com/{}/{}/_git/{}", segments[1], segments[2], segments[3]);
    if (host == "vs-ssh.visualstudio.com")
      return fmt::format("{}.visualstudio.com/{}/_git/{}", segments[1], segments[2], segments[3]);
  }
  if (host == "ssh.github.com" || host == "altssh.gitlab.com" || host == "altssh.bitbucket.org")
    return fmt::format("{}/{}", host.substr(host.find('.') + 1), path);
  constexpr std::string_view kBitbucketDataCenterPort = "7999";
  return fmt::format("{}/{}{}", host, remote.port == kBitbucketDataCenterPort ? "scm/" : "", path);
}

}  // namespace

std::optional<SshRemote> SshRemote::Parse(std::string_view url) {
  const UrlParts parts = UrlParts::Split(Trim(url), UrlParts::Syntax::kGitRemote);
  if (parts.scheme != "ssh" && parts.scheme != "git+ssh") return std::nullopt;
  SshRemote remote{std::string(parts.login.value_or("")), std::string(parts.host),
                   std::string(parts.port.value_or("")), std::string(parts.path)};
  if (remote.path.starts_with("/~")) remote.path.erase(0, 1);
  if (remote.user.contains(':')) Fail("a URL cannot hold a password; give the credential as a `secret`");
  // None of these may read as an option to ssh, or to the server's git.
  const auto is_word = [](const std::string& text) {
    return !text.starts_with('-') && IsMadeOf(text, "._-");
  };
  if (!is_word(remote.user) || !is_word(remote.host) || !is_word(remote.port) ||
      remote.path.starts_with('-') || !parts.query.empty() || !parts.fragment.empty())
    Fail("\"{}\" is not a remote's URL", url);
  return remote;
}

std::string HttpsRemote(std::string_view url) {
  url = Trim(url);
  std::string https(url);
  if (const auto ssh = SshRemote::Parse(url)) {
    https = HttpsFormOf(*ssh);
  } else if (const UrlParts parts = UrlParts::Split(url); parts.login && !parts.login->contains(':')) {
    // Azure DevOps and Bitbucket put a user's name there. Elsewhere, it is more likely a token.
    const std::string host = Lowercase(parts.host);
    if (host == "dev.azure.com" || host.ends_with(".visualstudio.com") || host == "bitbucket.org" ||
        parts.path.starts_with("/scm/"))
      https.erase(parts.login->data() - url.data(), parts.login->size() + 1);
  }
  const Url parsed = Url::Parse(https);
  const bool lacks_host = !url.contains(':') && !parsed.origin.host.contains('.');
  const bool is_web_page = parsed.path.contains("/-/") ||
                           (parsed.origin.host == "github.com" && std::ranges::count(parsed.path, '/') > 2);
  if (parsed.path.empty() || lacks_host || is_web_page)
    Fail("{} names no repository; write one like https://github.com/acme/widgets", url);
  return parsed.ToString();
}

bool UsesSsh(const GitPolicy& git) { return !git.secret && SshRemote::Parse(git.given_url); }

}  // namespace cordon
