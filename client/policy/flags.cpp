#include "client/policy/flags.h"

#include <algorithm>

#include "client/image/cache.h"
#include "client/policy/agents.h"
#include "client/policy/file.h"
#include "client/policy/git_config.h"
#include "client/policy/host_rules.h"
#include "client/policy/lookup.h"
#include "client/policy/packages.h"
#include "client/policy/tiers.h"
#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"
#include "common/net/address.h"
#include "common/net/url.h"

namespace cordon::client {
namespace {

using Text = std::string_view;

std::pair<std::string, std::optional<Text>> Cut(Text text, size_t at) {
  if (at == Text::npos) return {std::string(text), std::nullopt};
  return {std::string(text.substr(0, at)), text.substr(at + 1)};
}

void ApplyMount(const Environment& environment, Policy& policy, Text text) {
  if (text.ends_with(":rw")) Fail("a mount is always read-only; only the workspace can be written");
  if (text.ends_with(":ro")) text.remove_suffix(3);
  const auto [source, target] = Cut(text, text.rfind(':'));
  if (!target) Fail("write SOURCE:TARGET, such as {}:/data", text);
  AddMount(policy, environment.HostPath(source), *target);
}

void ApplyLlm(const Environment& /*environment*/, Policy& policy, Text text) {
  const auto [name, url] = Cut(text, text.find('='));
  LlmPolicy& llm = policy.llm[std::string(FindProvider(name).name)];
  if (url) SetUpstream(llm, *url);
}

void ApplyAgent(const Environment& /*environment*/, Policy& policy, Text name) {
  policy.agent = FindAgent(name).name;
  FindAgent(name).fill_policy(policy);
}

void ApplyGit(const Environment& /*environment*/, Policy& policy, Text url) {
  const GitPolicy git{HttpsRemote(url), std::string(Trim(url))};
  const auto is_same = [&](const GitPolicy& listed) {
    return RepositoryName(listed.url) == RepositoryName(git.url);
  };
  if (std::ranges::none_of(policy.git, is_same)) policy.git.push_back(git);
}

void ApplyAllow(Policy& policy, Text host, bool is_private) {
  AllowRule rule{.is_private = is_private, .origin = is_private ? "--allow-private" : "--allow"};
  SetHost(rule, host);
  Validate(rule);
  // No lookup comes before a connection to an address, so the gateway could not be given it.
  if (const auto address = Address::Parse(rule.host); address && address->AsIpv4()) {
    policy.direct.push_back({{*address->AsIpv4(), 32}, rule.ports});
  } else {
    policy.allow.push_back(std::move(rule));
  }
}

auto ForEachProvider(void (*apply)(LlmPolicy&, Text)) {
  return [apply](const Environment& /*environment*/, Policy& policy, Text value) {
    if (policy.llm.empty()) Fail("there is no provider for it to apply to; add --llm or --agent");
    for (auto& [name, llm] : policy.llm) apply(llm, value);
  };
}

auto ForEachRepository(void (*apply)(GitPolicy&, Text)) {
  return [apply](const Environment& /*environment*/, Policy& policy, Text value) {
    if (policy.git.empty()) Fail("there is no repository for it to apply to; add --git URL");
    for (GitPolicy& git : policy.git) apply(git, value);
  };
}

// In the order that they are applied.
std::vector<PolicyFlag> AllFlags() {
  std::vector<PolicyFlag> flags = {
      {"tier", "NAME", "Start from a preset: untrusted, standard or trusted (standard)",
       [](const Environment& /*environment*/, Policy& /*policy*/, Text /*it comes before the file*/) {}},
      {"agent", "NAME", "Set up for an agent, with your own install of it: claude or codex", ApplyAgent},
      {"workspace", "DIR", "The folder to work in, seen as /work; changes are kept apart for `cordon apply`",
       [](const Environment& environment, Policy& policy, Text dir) {
         policy.workspace.path = environment.HostPath(dir);
       }},
      {"in-place", "", "Let the run change the workspace directly",
       [](const Environment& /*environment*/, Policy& policy, Text /*none*/) {
         policy.workspace.in_place = true;
       }},
      {"hide", "GLOB", "Make such files of the workspace unreadable",
       [](const Environment& /*environment*/, Policy& policy, Text glob) {
         policy.workspace.hide.emplace_back(glob);
       }},
      {"show", "GLOB", "Do not hide such well-known secret files",
       [](const Environment& /*environment*/, Policy& policy, Text glob) {
         policy.workspace.show.emplace_back(glob);
       }},
      {"image", "IMAGE",
       "The root: an archive, an OCI layout, a registry's image or a folder (the host's /usr)",
       [](const Environment& environment, Policy& policy, Text image) {
         policy.image = NormalImage(environment, image);
       }},
      {"runtime", "NAME", "One that the administrator lists (gvisor)",
       [](const Environment& /*environment*/, Policy& policy, Text name) {
         policy.runtime = Lowercase(Trim(name));
       }},
      {"mount", "SRC:DST", "Show a host file or folder, read-only", ApplyMount},
      {"env", "K=V", "Set a variable; K alone copies yours", ApplyEnv},
      {"llm", "PROVIDER[=URL]",
       "Open a provider's API, with a token in place of your key: anthropic or openai", ApplyLlm},
      {"model", "GLOB", "Refuse calls to other models (any); the client still chooses",
       ForEachProvider(AddModel)},
      {"feature", "NAME", "Allow a hosted tool such as web_search, or url_sources or storage",
       ForEachProvider(AddFeature)},
      {"prices", "FILE", "Prices to use before the built-in ones",
       [](const Environment& environment, Policy& policy, Text file) {
         policy.prices = environment.HostPath(file);
       }},
      {"allow", "HOST[:PORT]", "Let programs reach a host, or *.domain (ports 80 and 443)",
       [](const Environment& /*environment*/, Policy& policy, Text host) {
         ApplyAllow(policy, host, false);
       }},
      {"allow-private", "HOST[:PORT]", "The same, for a host with a private address",
       [](const Environment& /*environment*/, Policy& policy, Text host) { ApplyAllow(policy, host, true); }},
      {"deny", "HOST[:PORT]", "Refuse a host or a range, whatever allows it",
       [](const Environment& /*environment*/, Policy& policy, Text host) {
         SetHost(policy.deny.emplace_back(DenyRule{.origin = "--deny"}), host);
       }},
      {"packages", "LIST", "Let npm, pip, cargo or go read from your registries",
       [](const Environment& /*environment*/, Policy& policy, Text names) { AddPackages(policy, names); }},
      {"direct", "RANGE:PORTS[/udp]", "Let packets pass to addresses, if the administrator permits",
       [](const Environment& /*environment*/, Policy& policy, Text rule) {
         policy.direct.push_back(ParseDirect(rule));
       }},
      {"publish", "[OUTSIDE:]PORT", "Bring a port of the sandbox to this host's loopback",
       [](const Environment& /*environment*/, Policy& policy, Text port) {
         policy.publish.push_back(ParsePublished(port));
       }},
      {"git", "URL", "Let git fetch a repository", ApplyGit},
      {"push", "GLOB", "Let git push such branches, to every repository",
       ForEachRepository([](GitPolicy& git, Text glob) { git.push.emplace_back(glob); })},
      {"allow-force", "", "Let a push rewind a ref that the run did not create",
       ForEachRepository([](GitPolicy& git, Text /*none*/) { git.allow_force = true; })},
      {"allow-delete", "", "Let a push delete a ref that the run did not create",
       ForEachRepository([](GitPolicy& git, Text /*none*/) { git.allow_delete = true; })},
  };
  for (const LimitKey& key : LimitKeys()) {
    flags.push_back({Replaced(std::string(key.name), "_", "-"), std::string(key.value_name),
                     std::string(key.help),
                     [&key](const Environment& /*environment*/, Policy& policy, Text text) {
                       key.Set(policy.limits, text);
                     }});
  }
  return flags;
}

std::string FirstSet(const Environment& environment, const std::vector<std::string_view>& variables) {
  const auto set = std::ranges::find_if(variables, [&](Text name) { return !environment.Get(name).empty(); });
  return set == variables.end() ? "" : std::string(*set);
}

void FillDefaults(const Environment& environment, const llm::Provider& provider, LlmPolicy& llm) {
  // A key from the environment is meant for the server that the environment names.
  const std::string configured = llm.secret ? "" : environment.Get(provider.url_variable);
  if (llm.upstream.empty()) SetUpstream(llm, configured.empty() ? provider.upstream : configured);
  if (llm.secret || llm.keyless) return;
  llm::Names variables(provider.keys.size());
  std::ranges::transform(provider.keys, variables.begin(), &llm::KeyKind::variable);
  llm.secret.env = FirstSet(environment, variables);
  // A local server may want no key.
  const Origin origin = Url::Parse(llm.upstream).origin;
  if (!llm.secret && origin.tls && !origin.IsLoopback()) llm.secret.env = variables.front();
}

void SettleWorkspace(Workspace& workspace) {
  if (workspace.path.empty() && (!workspace.hide.empty() || !workspace.show.empty()))
    Fail("--hide and --show need --workspace DIR");
  if (workspace.path.empty()) return;
  workspace.path = (fs::weakly_canonical(workspace.path) / "").parent_path();
  for (auto* globs : {&workspace.hide, &workspace.show}) {
    for (std::string& glob : *globs) glob = NormalGlob(glob, workspace.path);
  }
}

// A forge's usual variable, for that forge alone.
void FillDefaults(const Environment& environment, GitPolicy& git) {
  if (git.secret || !git.github_app.empty()) return;
  const std::string host = Url::Parse(git.url).origin.Authority();
  if (host == "github.com") git.secret.env = FirstSet(environment, {"GH_TOKEN", "GITHUB_TOKEN"});
  if (host == "gitlab.com") git.secret.env = FirstSet(environment, {"GITLAB_TOKEN"});
}

}  // namespace

void ApplyEnv(const Environment& environment, Policy& policy, Text text) {
  const auto [name, value] = Cut(text, text.find('='));
  if (!value && !environment.variables.contains(name)) Fail("{0} is not set; write {0}=VALUE", name);
  SetVariable(policy, name, value ? std::string(*value) : environment.Get(name));
}

const std::vector<PolicyFlag>& PolicyFlags() {
  static const auto kFlags = AllFlags();
  return kFlags;
}

Policy EffectivePolicy(const Environment& environment, const PolicyOptions& options) {
  const auto tier = options.flags.find("tier");
  Policy policy = ParsePolicy(
      environment, options.file.empty() ? "" : ReadFile(environment.Absolute(options.file), kMaxTomlSize),
      options.file.empty() ? "/" : options.file,
      tier == options.flags.end() || tier->second.empty() ? "" : tier->second.back());
  const bool flag_names_agent = options.flags.contains("agent") && !options.flags.at("agent").empty();
  if (!policy.agent.empty() && !flag_names_agent) FindAgent(policy.agent).fill_policy(policy);
  for (const PolicyFlag& flag : PolicyFlags()) {
    if (!options.flags.contains(flag.name)) continue;
    try {
      for (const auto& value : options.flags.at(flag.name)) flag.apply(environment, policy, value);
    } catch (const Error& error) {
      Fail("--{}: {}", flag.name, error.what());
    }
  }
  for (auto& [name, llm] : policy.llm) FillDefaults(environment, FindProvider(name), llm);
  for (GitPolicy& git : policy.git) FillDefaults(environment, git);
  SettleWorkspace(policy.workspace);
  RefuseWhatTheTierForbids(policy);
  Validate(policy);
  return policy;
}

}  // namespace cordon::client
