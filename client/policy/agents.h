#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/policy/policy.h"
#include "common/protocol/command.h"

namespace cordon::client {

// What `--agent` stands for.
struct Agent {
  std::string name;  // Of its program, too.
  std::string install_command;
  // Sets what the policy has left unset.
  void (*fill_policy)(Policy&);
  // Adds its first-run settings, once the environment is known.
  void (*set_up_home)(StartCommand&);
};

std::vector<std::string> AgentNames();
const Agent& FindAgent(std::string_view name);

}  // namespace cordon::client
