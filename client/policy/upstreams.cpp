#include "client/policy/upstreams.h"

#include <algorithm>

#include "client/credentials/logins.h"
#include "client/host/tools.h"
#include "client/policy/lookup.h"
#include "client/policy/values.h"
#include "common/net/url.h"
#include "common/policy/door_table.h"

namespace cordon::client {
namespace {

void FillSetting(const Environment& environment, const llm::Lookup& lookup, const std::string& key,
                 std::string& value) {
  if (lookup.variables.empty() && !value.empty())
    Fail("{} means nothing to this provider; leave it out", key);
  for (const std::string_view variable : lookup.variables) {
    if (value.empty()) value = Trim(environment.Get(variable));
  }
  if (value.empty()) value = lookup.otherwise;
  if (!value.empty() || lookup.variables.empty() || lookup.is_optional) return;
  try {
    value = Trim(RunAsCaller(environment, std::string(lookup.command.at(0)),
                             {lookup.command.begin() + 1, lookup.command.end()},
                             {.folder = "/", .purpose = "find " + key, .quiet = true}));
  } catch (const Error&) {
    value.clear();  // The advice below is more use.
  }
  if (value.empty()) Fail("{} is not known; set it in the policy, or set {}", key, lookup.variables.front());
}

void FillUrl(const llm::Provider& provider, const std::string& configured, LlmPolicy& llm) {
  const std::string usual = provider.UsualUrl(llm.region);
  if (llm.upstream.empty() && configured.empty() && usual.empty()) {
    Fail("{0} needs your resource's URL; set {1}, or give --llm {0}=URL", provider.name,
         provider.url_variable);
  }
  if (llm.upstream.empty())
    SetUpstream(llm, configured.empty() || (llm.secret && !usual.empty()) ? usual : configured);
  // These providers' routes start with the version, which people often put in a base URL.
  for (const std::string_view ending : {"/v1", "/v1beta", "/v1beta1", "/openai"}) {
    if (provider.root.empty() && llm.upstream.ends_with(ending))
      llm.upstream.resize(llm.upstream.size() - ending.size());
  }
  llm.usual_url = usual;
}

std::string SetVariableOf(const Environment& environment, const llm::Provider& provider,
                          bool with_subscriptions = true) {
  const auto kind = std::ranges::find_if(provider.keys, [&](const llm::KeyKind& known) {
    return !environment.Get(known.variable).empty() && (with_subscriptions || !known.is_subscription);
  });
  return kind == provider.keys.end() ? "" : std::string(kind->variable);
}

// For an upstream whose key the environment does not have.
void FillLogin(const llm::Provider& provider, const Origin& origin, bool is_own, LlmPolicy& llm) {
  for (const llm::KeyKind& kind : provider.keys) {
    if (!kind.login.empty() && (is_own || !IsAgentsLogin(kind.login))) llm.login = kind.login;
  }
  if (!llm.login.empty()) return;
  if (!is_own && provider.keys.front().is_subscription) {
    Fail("a subscription is not sent to {}; unset {}, or name a `secret`", origin.Authority(),
         provider.url_variable);
  }
  llm.secret.env = provider.keys.front().variable;
}

// A key from the environment is meant for the provider, or for the server that the environment names. A
// subscription, or what an agent has stored, is for the provider alone.
void FillKey(const Environment& environment, const std::string& name, const llm::Provider& provider,
             LlmPolicy& llm) {
  const std::string own_variable = llm::KeyVariable(name, provider, provider.keys.front());
  if (name != provider.name && !environment.Get(own_variable).empty()) {
    llm.secret.env = own_variable;
    return;
  }
  const Origin origin = Url::Parse(llm.upstream).origin;
  const std::string configured = environment.Get(provider.url_variable);
  const bool is_remote = origin.tls && !origin.IsLoopback();
  const bool is_own = llm.usual_url.empty() ? origin.tls && provider.HasHost(origin.host)
                                            : origin == Url::Parse(llm.usual_url).origin;
  const std::string variable = llm.profile.empty() ? SetVariableOf(environment, provider, is_own) : "";
  if (!is_own && (configured.empty() || origin != Url::Parse(configured).origin)) {
    if (!is_remote) return;
    environment.Notify(
        name != provider.name
            ? fmt::format("{} gets no key; set {}, or name a `secret`", origin.Authority(), own_variable)
            : fmt::format(
                  "{} gets no key, as {} is for the provider alone; to send it there, set {} to that URL, or "
                  "name a `secret`",
                  origin.Authority(), variable.empty() ? own_variable : variable, provider.url_variable));
    return;
  }
  if (name != provider.name && is_remote) {
    environment.Notify(
        fmt::format("{} is not set, so {} uses your usual {} key", own_variable, name, provider.name));
  }
  llm.secret.env = variable;
  if (llm.secret || !is_remote) return;  // A local server may want no key.
  FillLogin(provider, origin, is_own, llm);
}

}  // namespace

const llm::Provider& ProviderOf(const std::string& upstream, const LlmPolicy& llm) {
  return FindProvider(llm.ProviderOr(upstream));
}

bool HasCredential(const Environment& environment, const llm::Provider& provider) {
  return !SetVariableOf(environment, provider).empty() ||
         std::ranges::any_of(provider.keys,
                             [&](const llm::KeyKind& kind) { return HasLogin(environment, kind.login); });
}

void FillUpstream(const Environment& environment, const std::string& name, LlmPolicy& llm) {
  const llm::Provider& provider = ProviderOf(name, llm);
  if (name != provider.name && llm::ProviderNamed(name)) {
    Fail("an upstream of {} cannot be called {}, which is another provider; choose another name",
         provider.name, name);
  }
  if (name == provider.name) llm.provider.clear();
  const Environment callers = WithProfile(environment, llm);
  FillSetting(callers, provider.region, fmt::format("llm.{}.region", name), llm.region);
  FillSetting(callers, provider.project, fmt::format("llm.{}.project", name), llm.project);
  Validate(llm);
  FillUrl(provider, environment.Get(llm::UrlVariable(name, provider)), llm);
  if (!llm.secret && !llm.keyless) FillKey(environment, name, provider, llm);
  if (name != provider.name) llm.usual_url.clear();
}

void RefuseUnmeteredCalls(const Policy& policy) {
  if (!policy.limits.budget) return;
  const DoorTable doors(policy);
  for (const llm::Provider& provider : llm::Providers()) {
    const bool has_bare_key = std::ranges::any_of(provider.keys, [&](const llm::KeyKind& kind) {
      return policy.env.contains(std::string(kind.variable));
    });
    const std::string usual(UrlParts::Split(provider.UsualUrl("region")).host);
    for (const AllowRule& rule : policy.allow) {
      // A wildcard with no key is for browsing.
      const bool is_named = !rule.host.starts_with('*') && provider.HasHost(rule.host);
      const bool is_covered =
          (rule.secret || has_bare_key) && rule.host.starts_with('*') &&
          (rule.host == "*" || MatchesHost(rule.host, usual) || provider.HasHost(rule.host));
      if ((!is_named && !is_covered) || doors.Has({is_named ? rule.host : usual})) continue;
      Fail("a budget cannot meter calls that the rule for {} ({}) lets through; use --llm {} in its place",
           rule.host, rule.origin, provider.name);
    }
  }
  if (policy.llm.empty() && (!policy.allow.empty() || !policy.direct.empty())) {
    Fail(
        "a budget meters only calls through --llm, and this run has none; add --llm PROVIDER[=URL], or drop "
        "the budget");
  }
}

}  // namespace cordon::client
