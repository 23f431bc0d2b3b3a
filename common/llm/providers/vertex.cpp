// Gemini and Claude on Vertex AI, with Google's application default credentials.
#include "common/base/error.h"
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::vertex_provider {
namespace {

std::string RegionalUpstream(std::string_view region) {
  if (region == "global") return "https://aiplatform.googleapis.com";
  if (region == "us" || region == "eu")
    return fmt::format("https://aiplatform.{}.rep.googleapis.com", region);
  return fmt::format("https://{}-aiplatform.googleapis.com", region);
}

std::string ListedName(std::string_view model, const LlmPolicy& policy, Options& options) {
  if (policy.region != "global" && model.starts_with("claude-")) options.emplace("regional");
  return std::string(model.substr(0, model.find('@')));
}

// Every Google library trades a credentials file for a token, at the URL that this kind of file names.
void AddPlaceholders(Placeholders& inside) {
  constexpr const char* kFile = ".config/gcloud/application_default_credentials.json";
  inside.variables["CLOUDSDK_CORE_CHECK_GCE_METADATA"] = "false";  // Some of them also ask gcloud.
  inside.home_files[kFile] = ToJson(json::object{{"type", "external_account_authorized_user"},
                                                 {"client_id", "cordon"},
                                                 {"client_secret", "cordon"},
                                                 {"refresh_token", inside.token},
                                                 {"token_url", inside.url + "/token"}});
}

#define CORDON_MODELS_OF(publisher) \
  "/{version}/projects/{project}/locations/{location}/publishers/" publisher "/models/"

const bool kRegistered = Register({
    .name = "vertex",
    .regional_upstream = RegionalUpstream,
    .hosts = {"aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"},
    .url_variable = "ANTHROPIC_VERTEX_BASE_URL",
    .url_ending = "/v1",
    .region = {.variables = {"CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"}, .otherwise = "global"},
    .project = {.variables = {"ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"},
                .command = {"gcloud", "config", "get-value", "project"}},
    .keys = {{.variable = "CLOUDSDK_AUTH_ACCESS_TOKEN", .token_prefix = "ya29.", .login = "gcloud"}},
    .routes = {{"POST", CORDON_MODELS_OF("google") "{model}:generateContent", &kGenerateContent,
                Use::kMetered},
               {"POST", CORDON_MODELS_OF("google") "{model}:streamGenerateContent", &kGenerateContent,
                Use::kStreamed},
               {"POST", CORDON_MODELS_OF("google") "{model}:countTokens", &kGenerateContent},
               {"POST", CORDON_MODELS_OF("google") "{model}:embedContent", &kEmbedContent, Use::kMetered},
               {"POST", CORDON_MODELS_OF("google") "{model}:predict", &kEmbedContent, Use::kMetered,
                "*embedding*"},
               {"POST", CORDON_MODELS_OF("anthropic") "count-tokens:rawPredict", &kMessages},
               {"POST", CORDON_MODELS_OF("anthropic") "{model}:rawPredict", &kMessages, Use::kMetered},
               {"POST", CORDON_MODELS_OF("anthropic") "{model}:streamRawPredict", &kMessages, Use::kMetered},
               {"POST", "/token", nullptr, Use::kToken}},
    .error = GoogleError,
    .price_lists = {"google", "anthropic"},
    .listed_name = ListedName,
    .add_placeholders = AddPlaceholders,
});

#undef CORDON_MODELS_OF

}  // namespace
}  // namespace cordon::llm::vertex_provider
