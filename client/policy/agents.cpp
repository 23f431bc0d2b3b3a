#include "client/policy/agents.h"

#include <algorithm>

#include "client/policy/lookup.h"
#include "client/policy/upstreams.h"
#include "common/host/requirements.h"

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

std::string HomePath(const std::string& path) {
  if (!IsPlainPath(path) || path.starts_with('~'))
    Fail("write \"{}\" as a path below the home, such as .config/tool", path);
  return path;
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
  const auto read_brought = [&](const Setting& table) {
    Agent::Brought& brought = agent.brought;
    const auto read_keys = [&](const Setting& files) {
      files.ForEachEntry(
          [&](const std::string& path, const Setting& keys) { brought.keys[HomePath(path)] = keys.Texts(); });
    };
    table.Read({TextKey("folder", brought.folder),
                TextKey("folder_variable", brought.folder_variable),
                ListKey("copy", brought.copied),
                ListKey("show", brought.shown),
                {"settings", read_keys}});
    for (const auto* paths : {&brought.copied, &brought.shown}) std::ranges::for_each(*paths, HomePath);
  };
  const auto read_programs = [&](const Setting& tables) {
    agent.programs.clear();
    tables.ForEachItem([&](const Setting& table) {
      Agent::Program& program = agent.programs.emplace_back();
      table.Read({TextKey("name", program.name), ListKey("arguments", program.arguments)});
      if (program.name.empty() || !IsMadeOf(program.name, "._-+"))
        Fail("give each [[program]] the name of one on your PATH");
    });
  };
  ReadToml(text, source,
           {VersionKey(1),
            TextKey("install", agent.install_command),
            TextKey("tested", agent.tested_version),
            ListKey("background", agent.background_hosts),
            ListKey("resume", agent.resume_arguments),
            {"program", read_programs},
            {"bring", read_brought},
            TableKey("defaults", agent.defaults),
            TableKey("env", agent.settings.env),
            TableKey("files", agent.settings.files),
            {"provider", [&](const Setting& tables) { tables.ForEachItem(read_provider); }}});
  return agent;
}

// Each value is written as it would stand between the quotes of a string in JSON or TOML.
std::string Expanded(std::string_view rest, const std::map<std::string, std::string>& values) {
  std::string text;
  for (size_t start = 0; (start = rest.find("${")) != std::string_view::npos;) {
    const size_t end = rest.find('}', start);
    const auto value = values.find(std::string(rest.substr(start + 2, end - start - 2)));
    const bool is_known = end != std::string_view::npos && value != values.end();
    const std::string quoted = is_known ? ToJson(json::string(value->second)) : "'${'";
    text.append(rest.substr(0, start)).append(quoted.substr(1, quoted.size() - 2));
    rest.remove_prefix(is_known ? end + 1 : start + 2);
  }
  return text.append(rest);
}

fs::path OwnPresets(const Environment& environment) {
  return environment.ConfigFolder().empty() ? fs::path() : environment.ConfigFolder() / "agents";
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

void Agent::SetProgram(const std::string& program, StartCommand& command) const {
  std::vector<std::string> arguments = std::ranges::find(programs, program, &Program::name)->arguments;
  for (std::string& argument : arguments) argument = Replaced(argument, "${folder}", command.folder);
  command.argv.front() = program;
  command.argv.insert(command.argv.begin() + 1, arguments.begin(), arguments.end());
}

void Agent::SetUpHome(const std::string& upstream, const llm::Placeholders& inside,
                      const std::string& key_variable, StartCommand& command) const {
  constexpr size_t kTokenEnd = 20;
  const Provider provider =
      upstream.empty() ? Provider() : *std::ranges::find(providers, upstream, &Provider::name);
  std::map<std::string, std::string> values = {
      {"url", upstream.empty() ? "" : inside.url + std::string(FindProvider(upstream).url_ending)},
      {"token", inside.token},
      {"token_end", inside.token.substr(inside.token.size() - std::min(inside.token.size(), kTokenEnd))},
      {"key_variable", key_variable},
      {"folder", command.folder}};
  values.insert(provider.values.begin(), provider.values.end());
  values.try_emplace("path");
  for (const Settings* some : {&provider.settings, &settings}) {
    for (const auto& [variable, text] : some->env) command.env.try_emplace(variable, Expanded(text, values));
    for (const auto& [path, text] : some->files) command.home_files.try_emplace(path, Expanded(text, values));
  }
}

std::vector<std::string> AgentNames(const Environment& environment) {
  std::vector<std::string> names = NamesIn(kPresets);
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(OwnPresets(environment), absent)) {
    if (file.extension() == ".toml" && std::ranges::count(names, file.stem().native()) == 0)
      names.push_back(file.stem());
  }
  return names;
}

Agent FindAgent(const Environment& environment, std::string_view given) {
  const std::string name(Trim(given));
  if (name.empty() || !IsMadeOf(name, "._-+"))
    Fail("\"{}\" is no agent; give a program's name, and put its folder on your PATH", name);
  std::error_code absent;
  if (const fs::path own = OwnPresets(environment) / (name + ".toml");
      own.is_absolute() && fs::exists(own, absent))
    return ReadPreset(name, ReadFile(own, kMaxTomlSize), own.native());
  for (const Preset& preset : kPresets) {
    if (EqualsIgnoringCase(preset.name, name))
      return ReadPreset(preset.name, preset.text, fmt::format("the preset {}", preset.name));
  }
  if (host::FindProgram(name, environment.Get("PATH"))) return {name};
  Fail("there is no agent \"{}\", and no such program on your PATH; {}", name,
       SuggestChoice(name, AgentNames(environment)));
}

}  // namespace cordon::client
