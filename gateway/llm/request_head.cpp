#include "gateway/llm/request_head.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/http/exchange.h"
#include "common/llm/allowlist.h"
#include "common/llm/request.h"

namespace cordon::gateway {
namespace {

constexpr std::string_view kKeyParameter = "key=";  // Google's.

// The id of the key in an AWS signature. The signature itself proves no more than the token does.
std::string_view SignerOf(const Headers& headers) {
  constexpr std::string_view kStart = "AWS4-HMAC-SHA256 Credential=";
  const std::string_view value = headers.Get("authorization");
  return value.starts_with(kStart) ? value.substr(kStart.size(), value.find('/') - kStart.size()) : "";
}

bool IsListed(const std::vector<std::string_view>& names, std::string_view name) {
  return std::ranges::any_of(names, [&](std::string_view listed) {
    return listed.ends_with('-') ? name.starts_with(listed) : name == listed;
  });
}

}  // namespace

bool CarriesToken(const Request& request, const llm::Provider& provider, std::string_view token) {
  std::vector<std::string_view> offered = {BearerOf(request.headers), request.headers.Get("x-api-key"),
                                           SignerOf(request.headers)};
  for (const llm::KeyKind& kind : provider.keys) offered.push_back(request.headers.Get(kind.header));
  for (const std::string_view parameter : Split(request.Query(), '&')) {
    if (parameter.starts_with(kKeyParameter)) offered.push_back(parameter.substr(kKeyParameter.size()));
  }
  return std::ranges::any_of(offered, [&](std::string_view text) { return IsToken(text, token); });
}

std::optional<std::string> PassedQuery(const Request& request, const llm::Provider& provider) {
  std::string query;
  for (const std::string_view parameter : Split(request.Query(), '&')) {
    if (parameter.empty() || parameter.starts_with(kKeyParameter)) continue;
    if (!IsMadeOf(parameter, "=._-%") ||
        !IsListed(llm::AllowlistOf(provider.name).query, parameter.substr(0, parameter.find('='))))
      return std::nullopt;
    query.append(query.empty() ? "?" : "&").append(parameter);
  }
  return query;
}

Headers PassedHeaders(const Request& request, const llm::Provider& provider, const llm::Dialect* dialect,
                      std::set<std::string>& features) {
  const std::array lists = {&llm::AllowlistOf("every"), &llm::AllowlistOf(provider.name),
                            &llm::AllowlistOf(dialect ? dialect->name : "")};
  Headers passed;
  for (const auto& [given_name, value] : request.headers) {
    const std::string name = Lowercase(given_name);
    const auto is_among = [&](std::vector<std::string_view> llm::Allowlist::* names) {
      return std::ranges::any_of(lists,
                                 [&](const llm::Allowlist* list) { return IsListed(list->*names, name); });
    };
    if (!is_among(&llm::Allowlist::headers)) {
      if (!is_among(&llm::Allowlist::guarded_headers) || is_among(&llm::Allowlist::dropped_headers)) continue;
      features.insert(llm::FeatureFor(name.substr(0, 64)));
    }
    passed.Add(given_name, value);
  }
  return passed;
}

}  // namespace cordon::gateway
