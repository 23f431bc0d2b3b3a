// Azure OpenAI, with a resource's key or a token from Microsoft Entra.
#include "common/base/text.h"
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::azure_provider {
namespace {

// People name a deployment after its model, as in "prod-gpt-4o".
std::string ListedName(std::string_view deployment, const LlmPolicy& /*policy*/, Options& /*options*/) {
  const std::string name = Replaced(Lowercase(deployment), "gpt-35", "gpt-3.5");
  const size_t start = std::min(name.find("gpt-"), name.find("text-embedding-"));
  return start == std::string::npos ? name : name.substr(start);
}

const bool kRegistered = Register({
    .name = "azure",
    .hosts = {"*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"},
    .url_variable = "AZURE_OPENAI_ENDPOINT",
    .keys = {{.variable = "AZURE_OPENAI_API_KEY", .header = "api-key", .scheme = ""},
             {.variable = "AZURE_OPENAI_AD_TOKEN", .recognised_by = "eyJ", .login = "az"}},
    .routes = {{"POST", "/openai/deployments/{model}/chat/completions", &kChat, Use::kMetered},
               {"POST", "/openai/deployments/{model}/embeddings", &kEmbeddings, Use::kMetered},
               {"POST", "/openai/responses", &kResponses, Use::kMetered},
               {"GET", "/openai/models"},
               {"POST", "/openai/v1/chat/completions", &kChat, Use::kMetered},
               {"POST", "/openai/v1/responses", &kResponses, Use::kMetered},
               {"POST", "/openai/v1/responses/compact", &kUnlimitedResponses, Use::kMetered},
               {"POST", "/openai/v1/embeddings", &kEmbeddings, Use::kMetered},
               {"GET", "/openai/v1/models"}},
    .error = OpenAiError,
    .price_lists = {"openai"},
    .listed_name = ListedName,
});

}  // namespace
}  // namespace cordon::llm::azure_provider
