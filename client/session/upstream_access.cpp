#include "client/session/upstream_access.h"

#include <unistd.h>

#include <algorithm>

#include "client/credentials/logins.h"
#include "client/credentials/secrets.h"
#include "client/policy/upstreams.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// By its own prefix, or else by where it came from.
const llm::KeyKind& KindOf(const llm::Provider& provider, const LlmPolicy& llm, std::string_view key) {
  auto kind = std::ranges::find_if(provider.keys, [&](const llm::KeyKind& known) {
    return llm.login.empty() ? !known.recognised_by.empty() && key.starts_with(known.recognised_by)
                             : known.login == llm.login;
  });
  if (kind == provider.keys.end())
    kind = std::ranges::find(provider.keys, llm.secret.env, &llm::KeyKind::variable);
  return kind == provider.keys.end() ? provider.keys.front() : *kind;
}

LlmKey KeyOrAdvice(const Environment& environment, const std::string& name, const LlmPolicy& llm) {
  try {
    return KeyFromLogin(environment, llm);
  } catch (const Error& error) {
    const llm::KeyKind& usual = ProviderOf(name, llm).keys.front();
    if (!error.facts().contains("login") || usual.is_subscription) throw;
    Fail(Code::kSecretUnavailable, "the {} key is missing: set {}, or log in with: {}{}", name,
         usual.variable, LoginCommand(llm.login), geteuid() == 0 ? SudoAdvice(usual.variable) : "");
  }
}

}  // namespace

LlmKey ReadUpstreamKey(const Environment& environment, const std::string& name, const LlmPolicy& llm) {
  LlmKey key = llm.login.empty() ? LlmKey() : KeyOrAdvice(environment, name, llm);
  if (llm.secret) key.secret = ReadKey(environment, llm.secret, fmt::format("the {} key", name));
  key.variable = KindOf(ProviderOf(name, llm), llm, key.secret).variable;
  return key;
}

LlmCredential WithToken(const std::string& name, const LlmPolicy& llm, LlmKey key,
                        const std::string& random) {
  std::string token(KindOf(ProviderOf(name, llm), llm, key.secret).token_prefix);
  return {token + random, std::move(key)};
}

llm::Placeholders PlaceholdersFor(const std::string& name, const LlmPolicy& llm,
                                  const LlmCredential& credential, const std::string& gateway_url) {
  const llm::Provider& provider = ProviderOf(name, llm);
  llm::Placeholders inside{fmt::format("{}/{}", gateway_url, name), credential.token};
  inside.variables[llm::KeyVariable(name, provider, {.variable = credential.key.variable})] =
      credential.token;
  inside.variables[llm::UrlVariable(name, provider)] = inside.url + std::string(provider.url_ending);
  if (name != provider.name) return inside;
  for (const std::string_view variable : provider.region.variables)
    inside.variables[std::string(variable)] = llm.region;
  for (const std::string_view variable : provider.project.variables) {
    if (!llm.project.empty()) inside.variables[std::string(variable)] = llm.project;
  }
  if (provider.add_placeholders) provider.add_placeholders(inside);
  return inside;
}

}  // namespace cordon::client
