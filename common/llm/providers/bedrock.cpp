// Amazon Bedrock, with an API key or with AWS credentials.
#include "common/base/error.h"
#include "common/llm/dialects/dialects.h"
#include "common/llm/provider.h"

namespace cordon::llm::bedrock_provider {
namespace {

std::string RegionalUpstream(std::string_view region) {
  return fmt::format("https://bedrock-runtime.{}.amazonaws.com", region);
}

// "us.anthropic.claude-haiku-4-5-20251001-v1:0" is "claude-haiku-4-5-20251001", served within a region.
std::string ListedName(std::string_view model, const LlmPolicy& /*policy*/, Options& options) {
  model.remove_prefix(model.rfind('/') + 1);
  constexpr std::string_view kMaker = "anthropic.";
  const size_t maker = model.find(kMaker);
  if (maker == std::string_view::npos) return std::string(model);
  if (!model.starts_with("global.")) options.emplace("regional");
  model.remove_prefix(maker + kMaker.size());
  return std::string(model.substr(0, model.rfind("-v")));
}

// For an SDK that is too old for API keys. The gateway finds the token in its signature, and signs anew.
void AddPlaceholders(Placeholders& inside) {
  inside.variables["AWS_ACCESS_KEY_ID"] = inside.token;
  inside.variables["AWS_SECRET_ACCESS_KEY"] = "cordon";
  inside.variables["AWS_SHARED_CREDENTIALS_FILE"] = "/dev/null";  // A look for the usual one raises an alarm.
  inside.variables["ANTHROPIC_BEDROCK_BASE_URL"] = inside.url;
}

const bool kRegistered = Register({
    .name = "bedrock",
    .regional_upstream = RegionalUpstream,
    .hosts = {"bedrock-runtime.*.amazonaws.com"},
    .url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    .region = {.variables = {"AWS_REGION", "AWS_DEFAULT_REGION"},
               .command = {"aws", "configure", "get", "region"}},
    .keys = {{.variable = "AWS_BEARER_TOKEN_BEDROCK", .login = "aws"}},
    .routes = {{"POST", "/model/{model}/converse", &kConverse, Use::kMetered},
               {"POST", "/model/{model}/converse-stream", &kConverse, Use::kStreamed},
               {"POST", "/model/{model}/invoke", &kBedrockEmbeddings, Use::kMetered, "*embed*"},
               {"POST", "/model/{model}/invoke", &kInvokedMessages, Use::kMetered},
               {"POST", "/model/{model}/invoke-with-response-stream", &kInvokedMessages, Use::kStreamed},
               {"POST", "/model/{model}/count-tokens", &kBedrockCount},
               {"GET", "/inference-profiles", nullptr, Use::kUnwanted}},
    .error = AwsError,
    .price_lists = {"bedrock", "anthropic"},
    .listed_name = ListedName,
    .add_placeholders = AddPlaceholders,
});

}  // namespace
}  // namespace cordon::llm::bedrock_provider
