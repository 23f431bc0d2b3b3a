// Amazon Bedrock's Converse, and its embeddings.
#include <algorithm>

#include "common/llm/dialects/dialects.h"
#include "common/llm/request.h"

namespace cordon::llm {
namespace amazon {
namespace {

Options OptionsOfTier(std::string_view tier) {
  return IsAmong(tier, {"", "default", "reserved"}) ? Options() : Options{std::string(tier)};
}

void InspectConverse(const json::value& body, Call& call) {
  call.max_output = StrictCount(Field(Field(body, "inferenceConfig"), "maxTokens"), "maxTokens");
  call.options.merge(OptionsOfTier(TextOf(Field(Field(body, "serviceTier"), "type"))));
  if (TextOf(Field(Field(body, "performanceConfig"), "latency")) == "optimized")
    call.options.emplace("optimized");
  if (call.models.front().contains(":prompt/")) call.features.emplace(kStorage);
  // These go to the model as they are.
  const json::value& extra = Field(body, "additionalModelRequestFields");
  for (const json::value* fields : {&extra, &Field(extra, "inferenceConfig")}) {
    if (!EitherField(*fields, "max_tokens").is_null())
      throw BadRequest("set the limit in inferenceConfig.maxTokens");
  }
  if (!Field(extra, "tools").is_null()) call.features.emplace("model_tools");
}

void LimitConverse(const json::value& body, uint64_t tokens, Edits& edits) {
  // A limit above the model's own is an error, and most allow this many.
  constexpr uint64_t kUsualLimit = 8'192;
  const json::value& config = Field(body, "inferenceConfig");
  if (Field(config, "maxTokens").is_null()) tokens = std::min(tokens, kUsualLimit);
  edits["inferenceConfig"] = With(config, "maxTokens", tokens);
  const json::value& extra = Field(body, "additionalModelRequestFields");
  if (const json::value& thinking = Field(extra, "thinking");
      CountOf(Field(thinking, "budget_tokens")) >= tokens) {
    edits["additionalModelRequestFields"] =
        With(extra, "thinking", With(thinking, "budget_tokens", std::max<uint64_t>(tokens / 2, 1024)));
  }
}

void InspectObject(const json::value& object, Call& call) {
  const json::value& bytes = Field(Field(object, "source"), "bytes");
  if (!bytes.is_string()) return;
  if (IsAmong(TextOf(Field(object, "format")), {"gif", "jpeg", "png", "webp"})) {
    AddImage(bytes.get_string(), call);
  } else {
    call.open_ended = true;
  }
}

void ReadConverse(const json::value& event, Report& report) {
  const json::value& counts = Field(event, "usage");
  const auto count = [&](std::string_view key) { return CountOf(Field(counts, key)).value_or(0); };
  if (!CountOf(Field(counts, "inputTokens"))) return;
  Usage usage{count("inputTokens"), count("outputTokens"), count("cacheReadInputTokens")};
  for (const json::value& detail : ItemsOf(Field(counts, "cacheDetails"))) {
    usage.long_cache_write +=
        Field(detail, "ttl") == "1h" ? CountOf(Field(detail, "inputTokens")).value_or(0) : 0;
  }
  usage.cache_write =
      std::max(count("cacheWriteInputTokens"), usage.long_cache_write) - usage.long_cache_write;
  report.by_model[""] = usage;
  if (const auto tier = TextOf(Field(Field(event, "serviceTier"), "type")); !tier.empty())
    report.tier = OptionsOfTier(tier);
  report.final = true;
}

void InspectWithoutOutput(const json::value& /*body*/, Call& call) { call.max_output = 0; }

void ReadEmbedding(const json::value& reply, Report& report) {
  const auto tokens = CountOf(Field(reply, "inputTextTokenCount"));
  report.by_model[""].input = tokens.value_or(0);
  report.final = tokens.has_value();
}

}  // namespace
}  // namespace amazon

constexpr Dialect kConverse{.name = "converse",
                            .has_camel_case = true,
                            .inspect = amazon::InspectConverse,
                            .inspect_object = amazon::InspectObject,
                            .limit_output = amazon::LimitConverse,
                            .read_event = amazon::ReadConverse};

constexpr Dialect kBedrockCount{.name = "bedrock-count", .inspect = amazon::InspectWithoutOutput};

constexpr Dialect kBedrockEmbeddings{.name = "bedrock-embeddings",
                                     .has_camel_case = true,
                                     .inspect = amazon::InspectWithoutOutput,
                                     .read_event = amazon::ReadEmbedding};

ErrorShape AwsError(Denial denial, const std::string& message, std::string_view user_agent) {
  static const std::map<Denial, std::pair<int, const char*>> kShapes = {
      {Denial::kBadToken, {403, "UnrecognizedClientException"}},
      {Denial::kMalformed, {400, "ValidationException"}},
      {Denial::kForbidden, {403, "AccessDeniedException"}},
      {Denial::kTooLarge, {413, "ValidationException"}},
      {Denial::kBudget, {400, "ServiceQuotaExceededException"}},
      {Denial::kRate, {429, "ThrottlingException"}},
      {Denial::kUpstream, {503, "ServiceUnavailableException"}},
  };
  const auto& [status, type] = kShapes.at(denial);
  return {StatusFor(user_agent, status), json::object{{"message", message}}, {{"x-amzn-ErrorType", type}}};
}

}  // namespace cordon::llm
