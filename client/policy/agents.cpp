#include "client/policy/agents.h"

#include <algorithm>

#include "client/policy/lookup.h"
#include "client/policy/upstreams.h"

namespace cordon::client {
namespace {

struct Preset {
  std::string_view name;
  std::string_view text;
};

constexpr auto kPresets = std::to_array<Preset>({
#include "agents.inc"
});

Key TableKey(std::string_view name, std::map<std::string, std::string>& table) {
  return {
      name, [&table](const Setting& entries) {
        entries.ForEachEntry([&](const std::string& key, const Setting& text) { table[key] = text.Text(); });
      }};
}

Agent ReadPreset(std::string_view name, std::string_view text, std::string_view source) {
  Agent agent{std::string(name)};
  const auto read_provider = [&](const Setting& table) {
    Agent::Provider& provider = agent.providers.emplace_back();
    table.Read({TextKey("name", provider.name), TextKey("if_set", provider.if_set),
                TableKey("values", provider.values), TableKey("env", provider.settings.env),
                TableKey("files", provider.settings.files)});
    provider.name = FindProvider(provider.name).name;
  };
  ReadToml(text, source,
           {VersionKey(1),
            TextKey("install", agent.install_command),
            TextKey("tested", agent.tested_version),
            ListKey("background", agent.background_hosts),
            TableKey("env", agent.settings.env),
            TableKey("files", agent.settings.files),
            {"provider", [&](const Setting& tables) { tables.ForEachItem(read_provider); }}});
  return agent;
}

// Each value is written as it would stand between the quotes of a string in JSON or TOML.
std::string Expanded(std::string text, const std::map<std::string, std::string>& values) {
  for (const auto& [name, value] : values) {
    const std::string quoted = ToJson(json::string(value));
    text = Replaced(std::move(text), fmt::format("${{{}}}", name), quoted.substr(1, quoted.size() - 2));
  }
  return text;
}

}  // namespace

std::string Agent::UpstreamIn(const Policy& policy) const {
  const auto found =
      std::ranges::find_if(providers, [&](const Provider& one) { return policy.llm.contains(one.name); });
  return found == providers.end() ? "" : found->name;
}

bool Agent::IsBackground(const Refusal& refusal) const {
  return refusal.needs.contains("host") && MatchesAnyGlob(background_hosts, refusal.needs.at("host"));
}

void Agent::FillPolicy(const Environment& environment, Policy& policy) const {
  if (providers.empty() || !UpstreamIn(policy).empty()) return;
  auto chosen = std::ranges::find_if(providers, [&](const Provider& provider) {
    const std::string value = Lowercase(environment.Get(provider.if_set));
    return !value.empty() && value != "0" && value != "false";
  });
  if (chosen == providers.end()) {
    chosen = std::ranges::find_if(providers, [&](const Provider& provider) {
      return provider.if_set.empty() && HasCredential(environment, FindProvider(provider.name));
    });
  }
  policy.llm.try_emplace((chosen == providers.end() ? providers.front() : *chosen).name);
}

void Agent::SetUpHome(const std::string& upstream, const llm::Placeholders& inside,
                      const std::string& key_variable, StartCommand& command) const {
  constexpr size_t kTokenEnd = 20;
  const Provider& provider = *std::ranges::find(providers, upstream, &Provider::name);
  std::map<std::string, std::string> values = {
      {"url", inside.url + std::string(FindProvider(upstream).url_ending)},
      {"token", inside.token},
      {"token_end", inside.token.substr(inside.token.size() - kTokenEnd)},
      {"key_variable", key_variable},
      {"folder", command.folder}};
  values.insert(provider.values.begin(), provider.values.end());
  values.try_emplace("path");
  for (const Settings* some : {&provider.settings, &settings}) {
    for (const auto& [variable, text] : some->env) command.env.try_emplace(variable, Expanded(text, values));
    for (const auto& [path, text] : some->files) command.home_files.try_emplace(path, Expanded(text, values));
  }
}

std::vector<std::string> AgentNames() { return NamesIn(kPresets); }

Agent FindAgent(const Environment& /*environment*/, std::string_view name) {
  const Preset& preset = FindNamed(kPresets, name, "agent");
  return ReadPreset(preset.name, preset.text, fmt::format("the preset {}", preset.name));
}

}  // namespace cordon::client
