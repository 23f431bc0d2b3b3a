// A provider that only the tests have. This file is all that it takes.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm {
namespace {

const bool kRegistered = Register({
    .name = "acme",
    .upstream = "https://api.acme.test",
    .url_variable = "ACME_URL",
    .keys = {{.variable = "ACME_KEY", .header = "x-api-key", .scheme = ""}},
    .routes = {{"POST", "/v1/messages", &kMessages, Use::kMetered}},
    .error = AnthropicError,
    .price_lists = {"anthropic"},
});

}  // namespace
}  // namespace cordon::llm
