#pragma once

#include "client/host/environment.h"
#include "common/protocol/gateway.h"
#include "common/sys/process.h"

namespace cordon::client {

// The caller's own ssh, running one of git's services at a repository's server.
struct SshProcess {
  Process process;
  Fd socket;  // Its input and output.
  Fd errors;  // A file.
};

// Only the service and the version come from the gateway; the rest is the policy's. Blocks, to ask git which
// ssh the caller uses.
SshProcess StartGitSsh(const Environment& environment, const GitPolicy& repository, GitService service,
                       bool version_2);

}  // namespace cordon::client
