// The API that Gemini CLI calls with a Google login.
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::code_assist_provider {
namespace {

std::string ListedName(std::string_view model, const LlmPolicy& /*policy*/, Options& /*options*/) {
  return std::string(model == "gemini-3-flash" ? "gemini-3.5-flash" : model);
}

const bool kRegistered = Register({
    .name = "code-assist",
    .upstream = "https://cloudcode-pa.googleapis.com",
    .url_variable = "CODE_ASSIST_ENDPOINT",
    .project = {.variables = {"GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"}, .is_optional = true},
    .keys = {{.variable = "GOOGLE_CLOUD_ACCESS_TOKEN",
              .token_prefix = "ya29.",
              .login = "gemini",
              .is_subscription = true}},
    .routes = {{"POST", "/v1internal:generateContent", &kWrappedGenerateContent, Use::kMetered},
               {"POST", "/v1internal:streamGenerateContent", &kWrappedGenerateContent, Use::kStreamed},
               {"POST", "/v1internal:countTokens", &kWrappedCountTokens},
               {"POST", "/v1internal:loadCodeAssist", &kCodeAssistAccount},
               {"POST", "/v1internal:retrieveUserQuota", &kCodeAssistAccount},
               {"POST", "/v1internal:fetchAdminControls", &kCodeAssistAccount},
               {"POST", "/v1internal:listExperiments", &kCodeAssistAccount},
               {"POST", "/v1internal:recordCodeAssistMetrics", nullptr, Use::kUnwanted}},
    .error = GoogleError,
    .price_lists = {"google"},
    .listed_name = ListedName,
    .add_placeholders = [](Placeholders& inside) { inside.variables["GOOGLE_GENAI_USE_GCA"] = "true"; },
});

}  // namespace
}  // namespace cordon::llm::code_assist_provider
