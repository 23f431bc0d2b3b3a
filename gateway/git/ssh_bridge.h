#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/http/exchange.h"
#include "common/http/stream.h"
#include "gateway/core/memory.h"

namespace cordon::gateway::git {

// What git in the sandbox asked its ssh to do, as `cordon-init ssh` reports it.
struct SshCommand {
  std::string host;
  uint16_t port = 22;
  std::string program;  // Such as git-upload-pack.
  std::string url;      // The repository's, in its HTTP form.
  std::string protocol;

  // Unset unless the query names a repository.
  static std::optional<SshCommand> FromQuery(std::string_view query);
};

// Speaks git's protocol to the client as a server behind SSH would, and has `serve` answer it as smart HTTP.
// The requests' targets start at the repository.
Task<> BridgeSsh(Stream client, SshCommand command, Memory& memory, std::function<Task<>(Exchange&)> serve);

}  // namespace cordon::gateway::git
