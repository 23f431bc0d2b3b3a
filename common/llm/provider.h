#pragma once

#include "common/llm/dialect.h"
#include "common/policy/policy.h"

// All that Cordon knows about one provider. Each has a file in providers/.
namespace cordon::llm {

using Names = std::vector<std::string_view>;

enum class Use : uint8_t {
  kFree,
  kMetered,
  kStreamed,  // Metered, and its path alone makes it a stream.
  kUnwanted,  // Refused with no report, as its clients do well without it.
  kToken,     // An OAuth token endpoint. The gateway answers it, with the run's own token.
};

// A request that passes. The first route that matches is taken.
struct Route {
  std::string_view method;
  // Below the API's root. {model} is the call's model, {project} must be the policy's, and any other {word}
  // is one plain name.
  std::string_view path;
  const Dialect* dialect = nullptr;  // Null if it has no body.
  Use use = Use::kFree;
  std::string_view models = "*";  // A glob that {model} must match.
};

// One way to be known to the provider.
struct KeyKind {
  std::string_view variable;  // Where clients read it, outside and in.
  std::string_view header = "Authorization";
  std::string_view scheme = "Bearer ";
  std::string_view token_prefix;   // Some clients check it.
  std::string_view recognised_by;  // A prefix of the key, if it has one of its own.
  std::string_view login;          // The client's source of such a key when no variable has one.
  bool is_subscription = false;
  HeaderList needs;  // Tokens to add to list headers.
};

// Where the user's own tools find a region or a project.
struct Lookup {
  Names variables;  // All are set inside. Empty if the provider has no such setting.
  Names command;
  std::string_view otherwise;
  bool is_optional = false;
};

// What a sandbox gets in order to call one upstream.
struct Placeholders {
  std::string url;  // Of its door.
  std::string token;
  std::map<std::string, std::string> variables;
  std::map<std::string, std::string> home_files;
};

struct Provider {
  std::string_view name;
  std::string_view upstream;  // Empty if it depends on the region, or each customer has their own.
  std::string (*regional_upstream)(std::string_view region) = nullptr;
  Names hosts;            // Globs of all its hosts, if `upstream` is empty.
  std::string_view root;  // Such as "/v1", which some clients add to a base URL and some do not.
  std::string_view url_variable;
  std::string_view url_ending;  // What clients expect that variable to end in.
  Lookup region;
  Lookup project;

  std::vector<KeyKind> keys;  // The first is the usual one.
  std::vector<Route> routes;
  ErrorFormat error;

  Names price_lists;
  // The name under which its maker lists a model, and the options that this provider adds to the price.
  std::string (*listed_name)(std::string_view model, const LlmPolicy& policy, Options& options) = nullptr;
  // Adds what its clients need besides the variables above.
  void (*add_placeholders)(Placeholders& inside) = nullptr;

  std::string UsualUrl(std::string_view in_region) const;
  bool HasHost(std::string_view host) const;
};

const std::vector<Provider>& Providers();
// Null if there is none.
const Provider* ProviderNamed(std::string_view name);
// For a provider's file to call as the program starts.
bool Register(Provider provider);

// Where a sandbox finds an upstream's token and its URL. One with a name of its own has NAME_API_KEY and
// NAME_BASE_URL.
std::string KeyVariable(std::string_view upstream, const Provider& provider, const KeyKind& kind);
std::string UrlVariable(std::string_view upstream, const Provider& provider);

// A route that a request has matched.
struct RouteMatch {
  const Route* route;
  std::string path;   // Below the API's root, as the upstream gets it.
  std::string model;  // If the path names one.
};

// `path` is as the client sent it, with or without the root.
std::optional<RouteMatch> MatchRoute(const Provider& provider, const LlmPolicy& policy,
                                     std::string_view method, std::string_view path);

}  // namespace cordon::llm
