#pragma once

#include "cli/install.h"
#include "common/fd.h"

namespace cordon::cli {

// All that is worked out, as the caller, before a daemon hears of the run.
class RunPlan {
 public:
  RunPlan(Policy policy, std::vector<std::string> command);

  // With the agent's mounts, and without anything from which a daemon could learn a secret.
  const Policy& policy() const { return policy_; }
  const std::vector<std::string>& command() const { return command_; }
  const GatewaySecrets& secrets() const { return secrets_; }

  // The policy's mounts and then its workspace.
  std::vector<Fd> OpenHostPaths() const;
  StartCommand Start(const SandboxReady& sandbox, bool has_terminal) const;

 private:
  Credential Broker(SecretSource& source, std::string_view purpose, std::string_view token_prefix);

  Policy policy_;
  std::vector<std::string> command_;
  Install install_;
  GatewaySecrets secrets_;
};

}  // namespace cordon::cli
