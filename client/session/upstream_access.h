#pragma once

#include "client/host/environment.h"
#include "common/llm/provider.h"
#include "common/protocol/gateway.h"

// What the gateway and the sandbox each get for one upstream of a model provider.
namespace cordon::client {

// From the upstream's secret or its login. It blocks.
LlmKey ReadUpstreamKey(const Environment& environment, const std::string& name, const LlmPolicy& llm);
// Gives the key a token in the shape that the provider's clients expect.
LlmCredential WithToken(const std::string& name, const LlmPolicy& llm, LlmKey key, const std::string& random);

llm::Placeholders PlaceholdersFor(const std::string& name, const LlmPolicy& llm,
                                  const LlmCredential& credential, const std::string& gateway_url);

}  // namespace cordon::client
