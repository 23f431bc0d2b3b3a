#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "common/llm/provider.h"
#include "common/protocol/command.h"
#include "common/protocol/events.h"

namespace cordon::client {

// What `--agent` stands for. It is read from a preset in agents/.
struct Agent {
  // Templates, by the name of a variable or by a path in the home.
  struct Settings {
    std::map<std::string, std::string> env;
    std::map<std::string, std::string> files;
  };

  // A provider that the agent can use.
  struct Provider {
    std::string name;
    std::string if_set;                         // The caller's variable that chooses it.
    std::map<std::string, std::string> values;  // For the templates.
    Settings settings;
  };

  std::string name;  // Of its program, too.
  std::string install_command;
  std::string tested_version;
  std::vector<std::string> background_hosts;  // It tries these unasked, and does well without them.
  Settings settings;
  std::vector<Provider> providers;

  // Opens the provider that the caller uses, unless the policy has one that will do.
  void FillPolicy(const Environment& environment, Policy& policy) const;
  // The first of its providers that the policy has. Empty if there is none.
  std::string UpstreamIn(const Policy& policy) const;
  bool IsBackground(const Refusal& refusal) const;
  // Adds its first-run settings.
  void SetUpHome(const std::string& upstream, const llm::Placeholders& inside,
                 const std::string& key_variable, StartCommand& command) const;
};

std::vector<std::string> AgentNames();
Agent FindAgent(const Environment& environment, std::string_view name);

}  // namespace cordon::client
