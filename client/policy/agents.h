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

// What `--agent` stands for. It is read from a preset in agents/, or from one of the caller's own.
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

  // What it gets of the caller's own set-up. The paths are in the home.
  struct Brought {
    std::string folder;           // Where it keeps most of that,
    std::string folder_variable;  // unless this says otherwise.
    std::vector<std::string> copied;
    std::vector<std::string> shown;                        // Read-only, at their own paths.
    std::map<std::string, std::vector<std::string>> keys;  // For each file of settings, the ones to take.
  };

  struct Program {
    std::string name;
    std::vector<std::string> arguments;  // Templates, which go before the caller's.
  };

  std::string name;
  std::vector<Program> programs = {{name}};  // The first that is installed stands for it.
  std::string install_command;
  std::string tested_version;
  std::vector<std::string> background_hosts;  // It tries these unasked, and does well without them.
  std::vector<std::string> resume_arguments;
  Settings settings;
  std::map<std::string, std::string> defaults;  // Files of settings that lie below the caller's own.
  Brought brought;
  std::vector<Provider> providers;

  // Opens the provider that the caller uses, unless the policy has one that will do.
  void FillPolicy(const Environment& environment, Policy& policy) const;
  // The first of its providers that the policy has. Empty if there is none.
  std::string UpstreamIn(const Policy& policy) const;
  bool IsBackground(const Refusal& refusal) const;
  // Puts one of its programs in the place of the command's first word.
  void SetProgram(const std::string& program, StartCommand& command) const;
  // Adds its first-run settings. `upstream` is empty if it has no providers.
  void SetUpHome(const std::string& upstream, const llm::Placeholders& inside,
                 const std::string& key_variable, StartCommand& command) const;
};

// Of the presets.
std::vector<std::string> AgentNames(const Environment& environment);
// A program on the PATH that has no preset is an agent too.
Agent FindAgent(const Environment& environment, std::string_view given);

}  // namespace cordon::client
