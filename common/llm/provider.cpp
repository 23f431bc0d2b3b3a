#include "common/llm/provider.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/llm/request.h"
#include "common/net/url.h"

namespace cordon::llm {
namespace {

std::vector<Provider>& Registry() {
  static std::vector<Provider> providers;
  return providers;
}

// Whether it can stand for one segment, so that no server takes the path for another.
bool IsPlainName(std::string_view name) {
  return !name.empty() && !name.starts_with('.') && IsMadeOf(name, "._-:@");
}

bool MatchSegment(std::string_view pattern, std::string_view segment, const LlmPolicy& policy,
                  RouteMatch& match) {
  if (!pattern.starts_with('{')) return pattern == segment;
  const std::string_view word = pattern.substr(0, pattern.find('}') + 1);
  const std::string_view ending = pattern.substr(word.size());
  if (!segment.ends_with(ending)) return false;
  segment.remove_suffix(ending.size());
  if (word == "{project}") return segment == policy.project;
  if (word == "{version}") return IsAmong(segment, {"v1", "v1alpha", "v1beta", "v1beta1"});
  if (word != "{model}") return IsPlainName(segment) && !segment.contains(':');
  match.model = PercentDecoded(segment);
  // Only an ARN has slashes.
  const bool is_arn = match.model.starts_with("arn:") && !match.model.contains("/.");
  return IsPlainName(is_arn ? Replaced(match.model, "/", "-") : match.model) &&
         MatchesGlob(match.route->models, match.model);
}

std::string VariableOf(std::string_view upstream, std::string_view ending) {
  std::string name(upstream);
  for (char& letter : name) letter = letter == '-' ? '_' : static_cast<char>(toupper(letter));
  return name.append(ending);
}

}  // namespace

std::string KeyVariable(std::string_view upstream, const Provider& provider, const KeyKind& kind) {
  return upstream == provider.name ? std::string(kind.variable) : VariableOf(upstream, "_API_KEY");
}

std::string UrlVariable(std::string_view upstream, const Provider& provider) {
  return upstream == provider.name ? std::string(provider.url_variable) : VariableOf(upstream, "_BASE_URL");
}

std::string Provider::UsualUrl(std::string_view in_region) const {
  return regional_upstream ? regional_upstream(in_region) : std::string(upstream);
}

bool Provider::HasHost(std::string_view host) const {
  if (!upstream.empty()) return UrlParts::Split(upstream).host == host;
  return std::ranges::any_of(hosts, [&](std::string_view glob) { return MatchesGlob(glob, host); });
}

const std::vector<Provider>& Providers() { return Registry(); }

const Provider* ProviderNamed(std::string_view name) {
  const auto found = std::ranges::find(Registry(), name, &Provider::name);
  return found == Registry().end() ? nullptr : &*found;
}

bool Register(Provider provider) {
  Registry().push_back(std::move(provider));
  return true;
}

std::optional<RouteMatch> MatchRoute(const Provider& provider, const LlmPolicy& policy,
                                     std::string_view method, std::string_view path) {
  if (path.starts_with(std::string(provider.root) + "/")) path.remove_prefix(provider.root.size());
  const auto segments = Split(path, '/');
  for (const Route& route : provider.routes) {
    if (route.method != method) continue;
    RouteMatch match{&route, std::string(path)};
    const auto fits = [&](std::string_view pattern, std::string_view segment) {
      return MatchSegment(pattern, segment, policy, match);
    };
    if (std::ranges::equal(Split(route.path, '/'), segments, fits)) return match;
  }
  return std::nullopt;
}

}  // namespace cordon::llm
