// The API that Codex calls with a ChatGPT subscription.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::chatgpt_provider {
namespace {

const bool kRegistered = Register({
    .name = "chatgpt",
    .upstream = "https://chatgpt.com/backend-api/codex",
    .url_variable = "CHATGPT_BASE_URL",
    .keys = {{.variable = "CHATGPT_ACCESS_TOKEN", .login = "codex", .is_subscription = true}},
    .routes = {{"POST", "/responses", &kUnlimitedResponses, Use::kStreamed},
               {"POST", "/responses/compact", &kUnlimitedResponses, Use::kMetered},
               {"GET", "/models"}},
    .error = OpenAiError,
    .price_lists = {"openai"},
});

}  // namespace
}  // namespace cordon::llm::chatgpt_provider
