// The Gemini API, with a key from Google AI Studio.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::gemini_provider {
namespace {

const bool kRegistered = Register({
    .name = "gemini",
    .upstream = "https://generativelanguage.googleapis.com",
    .url_variable = "GOOGLE_GEMINI_BASE_URL",
    .keys =
        {{.variable = "GEMINI_API_KEY", .header = "x-goog-api-key", .scheme = "", .token_prefix = "AIza"},
         {.variable = "GOOGLE_API_KEY", .header = "x-goog-api-key", .scheme = "", .token_prefix = "AIza"}},
    .routes = {{"POST", "/{version}/models/{model}:generateContent", &kGenerateContent, Use::kMetered},
               {"POST", "/{version}/models/{model}:streamGenerateContent", &kGenerateContent, Use::kStreamed},
               {"POST", "/{version}/models/{model}:countTokens", &kGenerateContent},
               {"POST", "/{version}/models/{model}:embedContent", &kEmbedContent, Use::kMetered},
               {"POST", "/{version}/models/{model}:batchEmbedContents", &kEmbedContent, Use::kMetered},
               {"GET", "/{version}/models"},
               {"GET", "/{version}/models/{name}"}},
    .error = GoogleError,
    .price_lists = {"google"},
    // Google's SDKs prefer the second variable, and some tools know only the first.
    .add_placeholders = [](Placeholders& inside) { inside.variables["GEMINI_API_KEY"] = inside.token; },
});

}  // namespace
}  // namespace cordon::llm::gemini_provider
