#include "cli/policy_flags.h"

#include <cstdlib>

#include "cli/agents.h"
#include "cli/output.h"
#include "cli/policy_file.h"
#include "cli/providers.h"
#include "common/error.h"
#include "common/toml_reader.h"

namespace cordon::cli {
namespace {

using Text = std::string_view;

std::pair<std::string, std::optional<Text>> Cut(Text text, size_t at) {
  if (at == Text::npos) return {std::string(text), std::nullopt};
  return {std::string(text.substr(0, at)), text.substr(at + 1)};
}

void ApplyEnv(Policy& policy, Text text) {
  const auto [name, value] = Cut(text, text.find('='));
  if (!value && !std::getenv(name.c_str())) Fail("{0} is not set; write {0}=VALUE", name);
  SetVariable(policy, name, value ? std::string(*value) : Environment(name));
}

void ApplyMount(Policy& policy, Text text) {
  if (text.ends_with(":rw")) Fail("a mount is always read-only; only the workspace can be written");
  if (text.ends_with(":ro")) text.remove_suffix(3);
  const auto [source, target] = Cut(text, text.rfind(':'));
  if (!target) Fail("write SOURCE:TARGET, such as {}:/data", text);
  AddMount(policy, HostPath(source, fs::current_path()), *target);
}

void ApplyLlm(Policy& policy, Text text) {
  const auto [name, url] = Cut(text, text.find('='));
  LlmPolicy& llm = policy.llm[FindProvider(name).name];
  if (url) SetUpstream(llm, *url);
}

std::vector<PolicyFlag> AllFlags() {
  std::vector<PolicyFlag> flags = {
      {"agent", "NAME", "Set up for an agent, with your own install of it: claude",
       [](Policy& policy, Text name) { policy.agent = FindAgent(name).name; }},
      {"workspace", "DIR", "The folder to work in, seen as /work (an empty one)",
       [](Policy& policy, Text dir) { policy.workspace.path = HostPath(dir, fs::current_path()); }},
      {"in-place", "", "Let the run change the workspace directly",
       [](Policy& policy, Text /*none*/) { policy.workspace.in_place = true; }},
      {"mount", "SRC:DST", "Show a host file or folder, read-only", ApplyMount},
      {"env", "K=V", "Set a variable; K alone copies yours", ApplyEnv},
      {"llm", "PROVIDER[=URL]", "Open a provider's API, with a token in place of your key: anthropic",
       ApplyLlm},
  };
  for (const LimitKey& key : LimitKeys()) {
    flags.push_back({std::string(key.name), std::string(key.value_name), std::string(key.help),
                     [&key](Policy& policy, Text text) { key.Set(policy.limits, text); }});
  }
  return flags;
}

void FillProviderDefaults(const Provider& provider, LlmPolicy& llm) {
  // A key from the environment is meant for the server that the environment names.
  const std::string configured = llm.secret ? "" : Environment(provider.url_variable);
  if (llm.upstream.empty()) SetUpstream(llm, configured.empty() ? provider.upstream : configured);
  if (!llm.secret) llm.secret.env = provider.key_variable;
}

}  // namespace

const std::vector<PolicyFlag>& PolicyFlags() {
  static const auto kFlags = AllFlags();
  return kFlags;
}

Policy EffectivePolicy(const PolicyOptions& options) {
  Policy policy =
      options.file.empty() ? Policy() : ParsePolicy(ReadFile(options.file, kMaxTomlSize), options.file);
  for (const PolicyFlag& flag : PolicyFlags()) {
    if (!options.flags.contains(flag.name)) continue;
    try {
      for (const auto& value : options.flags.at(flag.name)) flag.apply(policy, value);
    } catch (const Error& error) {
      Fail("--{}: {}", flag.name, error.what());
    }
  }
  if (!policy.agent.empty()) FindAgent(policy.agent).fill_policy(policy);
  for (auto& [name, llm] : policy.llm) FillProviderDefaults(FindProvider(name), llm);
  Validate(policy);
  return policy;
}

}  // namespace cordon::cli
