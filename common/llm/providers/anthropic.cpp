// Anthropic's own API, with a key or a Claude subscription.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::anthropic_provider {
namespace {

const bool kRegistered = Register({
    .name = "anthropic",
    .upstream = "https://api.anthropic.com",
    .root = "/v1",
    .url_variable = "ANTHROPIC_BASE_URL",
    .keys = {{.variable = "ANTHROPIC_API_KEY",
              .header = "x-api-key",
              .scheme = "",
              .token_prefix = "sk-ant-",
              .recognised_by = "sk-ant-api"},
             {.variable = "CLAUDE_CODE_OAUTH_TOKEN",
              .token_prefix = "sk-ant-oat01-",
              .recognised_by = "sk-ant-oat",
              .login = "claude",
              .is_subscription = true,
              .needs = {{"anthropic-beta", "oauth-2025-04-20"}}},
             {.variable = "ANTHROPIC_AUTH_TOKEN", .token_prefix = "sk-ant-"}},
    .routes = {{"POST", "/messages", &kMessages, Use::kMetered},
               {"POST", "/messages/count_tokens", &kMessages},
               {"GET", "/models"},
               {"GET", "/models/{model}"}},
    .error = AnthropicError,
    .price_lists = {"anthropic"},
});

}  // namespace
}  // namespace cordon::llm::anthropic_provider
