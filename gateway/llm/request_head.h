#pragma once

#include "common/http/message.h"
#include "common/llm/provider.h"

// The headers and the query of a request to a model.
namespace cordon::gateway {

// Whether it has the token in any place where the provider's clients put a key.
bool CarriesToken(const Request& request, const llm::Provider& provider, std::string_view token);

// The query that the upstream gets, with its `?`. Unset if it has a parameter that is not listed, as a server
// could treat one as a field of the body.
std::optional<std::string> PassedQuery(const Request& request, const llm::Provider& provider);

// The headers that the upstream gets. Adds to `features` those that the others need.
Headers PassedHeaders(const Request& request, const llm::Provider& provider, const llm::Dialect* dialect,
                      std::set<std::string>& features);

}  // namespace cordon::gateway
