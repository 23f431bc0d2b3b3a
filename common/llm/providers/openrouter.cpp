// OpenRouter, which serves many makers' models in OpenAI's and Anthropic's dialects.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::openrouter_provider {
namespace {

// These endings only choose among the servers of one model.
std::string ListedName(std::string_view model, const LlmPolicy& /*policy*/, Options& /*options*/) {
  for (const std::string_view ending : {":exacto", ":floor", ":nitro", ":online"}) {
    if (model.ends_with(ending)) model.remove_suffix(ending.size());
  }
  return std::string(model);
}

const bool kRegistered = Register({
    .name = "openrouter",
    .upstream = "https://openrouter.ai/api/v1",
    .root = "/v1",
    .url_variable = "OPENROUTER_BASE_URL",
    .url_ending = "/v1",
    .keys = {{.variable = "OPENROUTER_API_KEY", .token_prefix = "sk-or-v1-"}},
    .routes = {{"POST", "/chat/completions", &kChat, Use::kMetered},
               {"POST", "/responses", &kResponses, Use::kMetered},
               {"POST", "/messages", &kMessages, Use::kMetered},
               {"POST", "/embeddings", &kEmbeddings, Use::kMetered},
               {"GET", "/models"}},
    .error = OpenAiError,
    .price_lists = {"openrouter"},
    .listed_name = ListedName,
});

}  // namespace
}  // namespace cordon::llm::openrouter_provider
