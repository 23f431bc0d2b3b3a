// The URLs by which git knows a repository.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/policy/policy.h"

namespace cordon {

// The parts of git@host:path or ssh://git@host:22/path, as git gives them to ssh.
struct SshRemote {
  std::string user;
  std::string host;
  std::string port;
  std::string path;

  // Unset if the URL is of another kind. Throws if it is malformed.
  static std::optional<SshRemote> Parse(std::string_view url);
};

// The repository's HTTP URL, from any form that git takes and any that the large forges hand out. Throws if
// it names no repository.
std::string HttpsRemote(std::string_view url);

// Whether the server is reached with the caller's own ssh: the URL asks for that, and there is no token.
bool UsesSsh(const GitPolicy& git);

}  // namespace cordon
