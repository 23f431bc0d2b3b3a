#pragma once

#include "client/host/environment.h"
#include "common/llm/provider.h"

namespace cordon::client {

const llm::Provider& ProviderOf(const std::string& upstream, const LlmPolicy& llm);

// Whether the caller has a key for the provider in a variable, or a login in a file.
bool HasCredential(const Environment& environment, const llm::Provider& provider);

// Sets the URL, the region, the project and the source of the key, where the policy has left them unset.
void FillUpstream(const Environment& environment, const std::string& name, LlmPolicy& llm);

// Throws if the policy has a budget, and lets calls to a model go round it.
void RefuseUnmeteredCalls(const Policy& policy);

}  // namespace cordon::client
