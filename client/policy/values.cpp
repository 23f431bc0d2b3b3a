#include "client/policy/values.h"

#include <algorithm>
#include <array>

#include "client/policy/host_rules.h"
#include "client/policy/lookup.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/git_remote.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

std::pair<std::string, std::optional<std::string_view>> Cut(std::string_view text, size_t at) {
  if (at == std::string_view::npos) return {std::string(text), std::nullopt};
  return {std::string(text.substr(0, at)), text.substr(at + 1)};
}

std::string NormalTarget(const fs::path& target) { return (target / "").lexically_normal().parent_path(); }

struct KnownCache {
  std::string_view name;
  std::string_view path;  // In the home.
};
constexpr auto kKnownCaches = std::to_array<KnownCache>({{"npm", ".npm"},
                                                         {"yarn", ".cache/yarn"},
                                                         {"pnpm", ".local/share/pnpm"},
                                                         {"bun", ".bun/install/cache"},
                                                         {"pip", ".cache/pip"},
                                                         {"uv", ".cache/uv"},
                                                         {"conda", ".conda/pkgs"},
                                                         {"cargo", ".cargo/registry"},
                                                         {"go", "go/pkg/mod"},
                                                         {"maven", ".m2/repository"},
                                                         {"gradle", ".gradle/caches"},
                                                         {"gem", ".local/share/gem"}});

}  // namespace

bool IsVariableName(std::string_view name) { return !name.empty() && IsMadeOf(name, "._"); }

std::string OneOf(std::string_view text, const std::vector<std::string>& choices) {
  std::string word = Lowercase(Trim(text));
  if (std::ranges::count(choices, word) == 0)
    Fail("\"{}\" is not a choice; {}", word, SuggestChoice(word, choices));
  return word;
}

std::string AlarmPattern(std::string_view on, const std::string& pattern) {
  if (on != "call" && pattern.starts_with("~/")) return guest::kHome + pattern.substr(1);
  if (on != "call" && pattern.starts_with("./")) return guest::kWork + pattern.substr(1);
  if (on != "call") return pattern.starts_with('/') || pattern.starts_with('*') ? pattern : "*/" + pattern;
  const auto calls = Split(kWatchedCalls, ' ');
  if (std::ranges::none_of(calls, [&](std::string_view call) { return MatchesGlob(pattern, call); }))
    Fail("{} is not watched; {}", pattern, SuggestChoice(pattern, {calls.begin(), calls.end()}));
  return pattern;
}

void AddCache(Policy& policy, std::string_view text) {
  const auto [name, path] = Cut(Trim(text), Trim(text).find(':'));
  Cache cache{
      path ? name : Lowercase(name),
      path ? std::string(*path) : fmt::format("~/{}", FindNamed(kKnownCaches, name, "known cache").path)};
  if (cache.target.starts_with("~/")) cache.target.replace(0, 1, guest::kHome);
  cache.target = NormalTarget(cache.target);
  Validate(cache);
  std::erase_if(policy.caches, [&](const Cache& earlier) { return earlier.name == cache.name; });
  policy.caches.push_back(std::move(cache));
}

void AddMount(Policy& policy, Mount mount) {
  mount.target = NormalTarget(mount.target);
  std::erase_if(policy.mounts, [&](const Mount& earlier) {
    return earlier.source == mount.source && earlier.target == mount.target;
  });
  Validate(policy.mounts.emplace_back(std::move(mount)));
}

void SetVariable(Policy& policy, const std::string& name, std::string value) {
  if (!IsVariableName(name)) Fail("\"{}\" cannot name a variable; use letters, digits and underscores", name);
  policy.env[name] = std::move(value);
}

void AddModel(LlmPolicy& llm, std::string_view pattern) {
  if (Trim(pattern).empty() || !IsMadeOf(Trim(pattern), "*._-:/@+[]~")) {
    Fail("\"{}\" can match no model; write one pattern for each item, with * as the only wildcard", pattern);
  }
  llm.models.emplace_back(Trim(pattern));
}

void AddFeature(LlmPolicy& llm, std::string_view name) {
  std::string feature = Lowercase(Trim(name));
  std::ranges::replace(feature, '-', '_');
  if (!IsMadeOf(feature, "_."))
    Fail("\"{}\" is no feature's name; write one for each item, such as web_search", name);
  // Providers add tools, so only what looks like a slip of a known name is refused.
  for (const std::string known :
       {"web_search", "web_fetch", "code_execution", "url_sources", "storage", "mcp"}) {
    if (feature != known && Replaced(feature, "_", "") == Replaced(known, "_", ""))
      Fail("{} is no feature; did you mean {}?", name, known);
  }
  llm.features.push_back(std::move(feature));
}

void SetUpstream(LlmPolicy& llm, std::string_view url) {
  llm.upstream = Url::Parse(url).ToString();
  Validate(llm);
}

void ApplyMount(const Environment& environment, Policy& policy, std::string_view text) {
  const bool is_writable = text.ends_with(":rw");
  if (is_writable || text.ends_with(":ro")) text.remove_suffix(3);
  const auto [source, target] = Cut(text, text.rfind(':'));
  if (!target) Fail("write SOURCE:TARGET, such as {}:/data", text);
  AddMount(policy, {environment.HostPath(source), std::string(*target), is_writable});
}

void ApplyEnv(const Environment& environment, Policy& policy, std::string_view text) {
  const auto [name, value] = Cut(text, text.find('='));
  if (!value && !environment.variables.contains(name)) Fail("{0} is not set; write {0}=VALUE", name);
  SetVariable(policy, name, value ? std::string(*value) : environment.Get(name));
}

void ApplyLlm(Policy& policy, std::string_view text) {
  const auto [name, url] = Cut(text, text.find('='));
  const auto [own_name, provider] = Cut(name, name.find(':'));
  LlmPolicy& llm = policy.llm[provider ? Lowercase(Trim(own_name)) : std::string(FindProvider(name).name)];
  if (provider) llm.provider = FindProvider(*provider).name;
  if (url) SetUpstream(llm, *url);
}

void ApplyGit(Policy& policy, std::string_view url) {
  const GitPolicy git{HttpsRemote(url), std::string(Trim(url))};
  const auto is_same = [&](const GitPolicy& listed) {
    return RepositoryName(listed.url) == RepositoryName(git.url);
  };
  if (std::ranges::none_of(policy.git, is_same)) policy.git.push_back(git);
}

void ApplyAllow(Policy& policy, std::string_view host, bool is_private) {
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

}  // namespace cordon::client
