#pragma once

#include "client/host/environment.h"
#include "client/policy/agents.h"

namespace cordon::client {

// How the caller's own install of an agent appears in the sandbox.
struct Install {
  std::string program;                          // Which of the agent's it is.
  std::vector<Mount> mounts;                    // The program or its package, and never the folder around it.
  std::map<std::string, std::string> programs;  // A name for the PATH, and the path inside.
};

// The policy says what the sandbox has already.
Install FindInstall(const Environment& environment, const Agent& agent, const Policy& policy);
// The first number in what `PROGRAM --version` prints. Empty if there is none.
std::string InstalledVersion(const Environment& environment, const std::string& program);

}  // namespace cordon::client
