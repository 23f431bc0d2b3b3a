#include "client/policy/flags.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/users.h"
#include "client/policy/agents.h"
#include "client/policy/file.h"
#include "client/policy/keys.h"
#include "client/policy/tiers.h"
#include "client/policy/upstreams.h"
#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/url.h"

namespace cordon::client {
namespace {

using Text = std::string_view;

// `flag` is a name, and perhaps the name of its value: "memory SIZE".
PolicyFlag MakeFlag(Text flag, std::string help, std::function<void(Policy&, const Input&)> apply) {
  const size_t space = flag.find(' ');
  return {std::string(flag.substr(0, space)), std::string(space == Text::npos ? "" : flag.substr(space + 1)),
          std::move(help),
          [apply = std::move(apply)](const Environment& environment, Policy& policy, Text value) {
            apply(policy, {&environment, {}, {std::string(value)}});
          }};
}

template <class T>
void AddFlagsOf(const Section<T>& section, std::vector<PolicyFlag>& flags) {
  for (const EntryFlag& flag : section.info.flags)
    flags.push_back(MakeFlag(flag.flag, std::string(flag.help), flag.apply));
  for (const KeyOf<T>& key : section.keys) {
    if (key.info.flag.empty()) continue;
    std::string help(key.info.help);
    if (!key.info.default_text.empty()) help += fmt::format(" ({})", key.info.default_text);
    flags.push_back(
        MakeFlag(key.info.flag, std::move(help), [&section, &key](Policy& policy, const Input& input) {
          const std::vector<T*> entries = section.edit(policy);
          if (entries.empty()) Fail("{}", section.info.no_entries);
          for (T* entry : entries) key.set(*entry, input);
        }));
  }
}

// In the order that they are applied.
std::vector<PolicyFlag> AllFlags() {
  std::vector<PolicyFlag> flags;
  ForEachSection([&](const auto& section) { AddFlagsOf(section, flags); });
  return flags;
}

std::string FirstSet(const Environment& environment, const std::vector<std::string_view>& variables) {
  const auto set = std::ranges::find_if(variables, [&](Text name) { return !environment.Get(name).empty(); });
  return set == variables.end() ? "" : std::string(*set);
}

void NormaliseWorkspace(Workspace& workspace, bool has_mounts) {
  if (workspace.path.empty() && !has_mounts &&
      (!workspace.hide.empty() || !workspace.show.empty() || !workspace.protect.empty()))
    Fail("--hide, --show and --protect need --workspace DIR");
  if (!workspace.path.empty()) workspace.path = (fs::weakly_canonical(workspace.path) / "").parent_path();
  for (auto* globs : {&workspace.hide, &workspace.show, &workspace.protect}) {
    for (std::string& glob : *globs) glob = NormalGlob(glob, workspace.path);
  }
}

// A forge's usual variable, for that forge alone.
void FillDefaults(const Environment& environment, GitPolicy& git) {
  const std::string host = Url::Parse(git.url).origin.Authority();
  if (git.username == GitPolicy().username) {
    // Bitbucket takes an API token or an app password with its user's name, and an access token with this
    // one.
    const UrlParts given = UrlParts::Split(git.given_url);
    if (host == "bitbucket.org") git.username = "x-token-auth";
    if (given.scheme == "https" && given.login) git.username = PercentDecoded(*given.login);
  }
  if (git.secret || !git.github_app.empty()) return;
  if (host == "github.com") git.secret.env = FirstSet(environment, {"GH_TOKEN", "GITHUB_TOKEN"});
  if (host == "gitlab.com") git.secret.env = FirstSet(environment, {"GITLAB_TOKEN"});
}

Environment InFolderOf(const PolicyLayer& layer, Environment environment) {
  environment.folder = layer.folder;
  return environment;
}

std::string LastValue(const PolicyLayer& layer, const std::string& flag) {
  const auto given = layer.flags.find(flag);
  return given == layer.flags.end() || given->second.empty() ? "" : given->second.back();
}

void AddLayer(const Environment& environment, const PolicyLayer& layer, bool is_last, Policy& policy) {
  for (const auto& [path, text] : layer.documents) AddPolicyFile(environment, text, path, policy);
  for (const PolicyFlag& flag : PolicyFlags()) {
    try {
      if (const auto given = layer.flags.find(flag.name); given != layer.flags.end()) {
        for (const auto& value : given->second) flag.apply(environment, policy, value);
      }
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("--{}: {}", flag.name, error.what()), error.facts());
    }
    // The preset opens its provider now, so that later flags such as --model apply to it.
    if (flag.name == "llm" && !policy.agent.empty() && (is_last || !layer.flags.empty()))
      FindAgent(environment, policy.agent).FillPolicy(environment, policy);
  }
}

}  // namespace

const std::vector<PolicyFlag>& PolicyFlags() {
  static const auto kFlags = AllFlags();
  return kFlags;
}

PolicyLayer PolicyLayer::Read(const Environment& environment, const PolicyOptions& options) {
  PolicyLayer layer{environment.folder, {}, options.flags};
  std::erase_if(layer.flags, [](const auto& flag) { return flag.second.empty(); });
  for (const std::string& file : options.files)
    layer.documents.push_back({file, ReadFile(environment.Absolute(file), kMaxTomlSize)});
  return layer;
}

PolicyOutline OutlineOf(const Environment& environment, const std::vector<PolicyLayer>& layers) {
  PolicyOutline outline;
  for (const PolicyLayer& layer : layers) {
    const Environment there = InFolderOf(layer, environment);
    for (const auto& [path, text] : layer.documents) outline.Add(there, text, path);
    if (const std::string agent = LastValue(layer, "agent"); !agent.empty()) outline.agent = agent;
    if (const std::string tier = LastValue(layer, "tier"); !tier.empty())
      outline.tier = TierPreset(tier).tier;
    if (const std::string path = LastValue(layer, "workspace"); !path.empty())
      outline.workspace = there.HostPath(path);
  }
  return outline;
}

Policy EffectivePolicy(const Environment& environment, const PolicyOptions& options) {
  return StackedPolicy(environment, {PolicyLayer::Read(environment, options)});
}

Policy StackedPolicy(const Environment& environment, const std::vector<PolicyLayer>& layers) {
  const std::string tier = OutlineOf(environment, layers).tier;
  Policy policy = tier.empty() ? Policy() : TierPreset(tier);
  for (const PolicyLayer& layer : layers)
    AddLayer(InFolderOf(layer, environment), layer, &layer == &layers.back(), policy);
  for (auto& [name, llm] : policy.llm) FillUpstream(environment, name, llm);
  for (GitPolicy& git : policy.git) FillDefaults(environment, git);
  if (!policy.authorize.url().empty() && policy.authorize.subject.empty())
    policy.authorize.subject = "user:" + FindUser(geteuid()).value_or(User{std::to_string(geteuid())}).name;
  NormaliseWorkspace(policy.workspace, !policy.mounts.empty());
  RefuseWhatTheTierForbids(policy);
  Validate(policy);
  RefuseUnmeteredCalls(policy);
  return policy;
}

}  // namespace cordon::client
