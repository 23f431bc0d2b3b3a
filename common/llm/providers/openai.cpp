// OpenAI's own API, and any server that is compatible with it.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::openai_provider {
namespace {

const bool kRegistered = Register({
    .name = "openai",
    .upstream = "https://api.openai.com/v1",
    .root = "/v1",
    .url_variable = "OPENAI_BASE_URL",
    .url_ending = "/v1",
    .keys = {{.variable = "OPENAI_API_KEY", .token_prefix = "sk-", .login = "codex-key"}},
    .routes = {{"POST", "/chat/completions", &kChat, Use::kMetered},
               {"POST", "/responses", &kResponses, Use::kMetered},
               {"POST", "/responses/compact", &kUnlimitedResponses, Use::kMetered},
               {"POST", "/responses/input_tokens", &kUnlimitedResponses},
               {"POST", "/embeddings", &kEmbeddings, Use::kMetered},
               {"POST", "/moderations", &kModerations},
               {"GET", "/models"},
               {"GET", "/models/{model}"}},
    .error = OpenAiError,
    .price_lists = {"openai"},
});

}  // namespace
}  // namespace cordon::llm::openai_provider
