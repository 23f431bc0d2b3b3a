// Gemini's generateContent and embeddings, as the Gemini API, Vertex AI and Code Assist take them.
#include <algorithm>

#include "common/base/text.h"
#include "common/llm/dialects/dialects.h"
#include "common/llm/request.h"

namespace cordon::llm {
namespace google {
namespace {

constexpr uint64_t kLongestReply = 65'536;  // A limit above the model's own is an error.

Options OptionsOfTier(std::string_view tier) {
  const std::string name = Lowercase(tier);
  for (const char* option : {"priority", "flex"}) {
    if (name.ends_with(option)) return {option};
  }
  return {};
}

void Inspect(const json::value& body, Call& call) {
  const json::value& config = EitherField(body, "generation_config");
  if (!config.is_null() && !config.is_object()) throw BadRequest("generationConfig must be an object");
  call.max_output = StrictCount(EitherField(config, "max_output_tokens"), "maxOutputTokens");
  call.choices = StrictCount(EitherField(config, "candidate_count"), "candidateCount").value_or(1);
  const json::value& tier = EitherField(body, "service_tier");
  if (!tier.is_null() && !tier.is_string()) throw BadRequest("serviceTier must be a name");
  call.options.merge(OptionsOfTier(TextOf(tier)));
  call.possible_options.emplace("image");
  if (StrictFlag(body, "store") == true) call.features.emplace(kStorage);
}

void LimitOutput(const json::value& body, uint64_t tokens, Edits& edits) {
  const json::value& config = EitherField(body, "generation_config");
  edits[SpellingOf(body, "generation_config")] =
      With(config, SpellingOf(config, "max_output_tokens"), std::min(tokens, kLongestReply));
}

void InspectObject(const json::value& object, Call& call) {
  const json::value& data = Field(object, "data");
  if (!data.is_string()) return;
  if (TextOf(EitherField(object, "mime_type")).starts_with("image/")) {
    AddImage(data.get_string(), call);
  } else {
    call.open_ended = true;
  }
}

uint64_t CountAt(const json::value& object, std::string_view key) {
  return CountOf(Field(object, key)).value_or(0);
}

// Moves the tokens of one modality, which has a price of its own, out of `from`.
uint64_t TakeModality(const json::value& details, std::string_view modality, uint64_t& from) {
  uint64_t tokens = 0;
  for (const json::value& detail : ItemsOf(details))
    tokens += TextOf(Field(detail, "modality")) == modality ? CountAt(detail, "tokenCount") : 0;
  tokens = std::min(tokens, from);
  from -= tokens;
  return tokens;
}

void ReadEvent(const json::value& event, Report& report) {
  for (const json::value& item : ItemsOf(event)) ReadEvent(item, report);  // A stream without alt=sse.
  const json::value& reply = Field(event, "response").is_object() ? Field(event, "response") : event;
  report.failed = report.failed || Field(reply, "error").is_object();
  uint64_t searches = report.by_model.contains("") ? report.by_model[""].web_searches : 0;
  bool has_ended = !Field(Field(reply, "promptFeedback"), "blockReason").is_null();
  for (const json::value& candidate : ItemsOf(Field(reply, "candidates"))) {
    has_ended = has_ended || !Field(candidate, "finishReason").is_null();
    const auto& queries = ItemsOf(Field(Field(candidate, "groundingMetadata"), "webSearchQueries"));
    searches = std::max<uint64_t>(searches, queries.size());
  }
  const json::value& counts = Field(reply, "usageMetadata");
  if (!CountOf(Field(counts, "promptTokenCount"))) return;

  const uint64_t prompt = CountAt(counts, "promptTokenCount") + CountAt(counts, "toolUsePromptTokenCount");
  Usage usage{.cache_read = std::min(CountAt(counts, "cachedContentTokenCount"), prompt),
              .web_searches = searches};
  usage.input = prompt - usage.cache_read;
  usage.output = std::max(CountAt(counts, "candidatesTokenCount") + CountAt(counts, "thoughtsTokenCount"),
                          std::max(CountAt(counts, "totalTokenCount"), prompt) - prompt);
  report.by_model.clear();
  if (const uint64_t audio = TakeModality(Field(counts, "promptTokensDetails"), "AUDIO", usage.input))
    report.by_model[":audio"].input = audio;
  if (const uint64_t image = TakeModality(Field(counts, "candidatesTokensDetails"), "IMAGE", usage.output))
    report.by_model[":image"].output = image;
  report.by_model[""] = usage;
  for (const std::string_view key : {"trafficType", "serviceTier"}) {
    if (const auto tier = TextOf(Field(counts, key)); !tier.empty()) report.tier = OptionsOfTier(tier);
  }
  // A stream counts in every chunk.
  report.final = report.final || has_ended || Field(reply, "candidates").is_null();
}

void InspectEmbedding(const json::value& /*body*/, Call& call) { call.max_output = 0; }

void ReadEmbedding(const json::value& reply, Report& report) {
  ReadEvent(reply, report);
  for (const json::value& prediction : ItemsOf(Field(reply, "predictions"))) {
    const json::value& tokens = Field(Field(Field(prediction, "embeddings"), "statistics"), "token_count");
    report.by_model[""].input += static_cast<uint64_t>(std::clamp(NumberOf(tokens), 0.0, 1e9));
    report.final = tokens.is_number();
  }
}

void AddProjects(const json::value& body, Call& call) {
  for (const std::string_view key : {"project", "cloudaicompanion_project"}) {
    if (const json::value& project = EitherField(body, key); !project.is_null())
      call.projects.emplace(TextOf(project));
  }
}

void InspectAccount(const json::value& body, Call& call) {
  AddProjects(body, call);
  call.max_output = 0;
}

void InspectWrapped(const json::value& body, Call& call) {
  AddProjects(body, call);
  if (!Field(body, "request").is_object()) throw BadRequest("the body has no request");
  Inspect(Field(body, "request"), call);
}

void LimitWrapped(const json::value& body, uint64_t tokens, Edits& edits) {
  Edits inner;
  LimitOutput(Field(body, "request"), tokens, inner);
  edits["request"] = With(Field(body, "request"), inner.begin()->first, inner.begin()->second);
}

}  // namespace
}  // namespace google

constexpr Dialect kGenerateContent{.name = "generate-content",
                                   .has_camel_case = true,
                                   .inspect = google::Inspect,
                                   .inspect_object = google::InspectObject,
                                   .limit_output = google::LimitOutput,
                                   .read_event = google::ReadEvent};

constexpr Dialect kEmbedContent{.name = "embed-content",
                                .has_camel_case = true,
                                .inspect = google::InspectEmbedding,
                                .inspect_object = google::InspectObject,
                                .read_event = google::ReadEmbedding};

constexpr Dialect kWrappedGenerateContent{.name = "wrapped-generate-content",
                                          .has_camel_case = true,
                                          .inspect = google::InspectWrapped,
                                          .inspect_object = google::InspectObject,
                                          .limit_output = google::LimitWrapped,
                                          .read_event = google::ReadEvent};

constexpr Dialect kWrappedCountTokens{
    .name = "wrapped-generate-content", .has_camel_case = true, .inspect = google::InspectWrapped};

constexpr Dialect kCodeAssistAccount{
    .name = "code-assist-account", .has_camel_case = true, .inspect = google::InspectAccount};

ErrorShape GoogleError(Denial denial, const std::string& message, std::string_view user_agent) {
  // Google's clients retry every 429, so a spent budget is not one.
  static const std::map<Denial, std::pair<int, const char*>> kShapes = {
      {Denial::kBadToken, {401, "UNAUTHENTICATED"}},      {Denial::kMalformed, {400, "INVALID_ARGUMENT"}},
      {Denial::kForbidden, {400, "FAILED_PRECONDITION"}}, {Denial::kTooLarge, {413, "INVALID_ARGUMENT"}},
      {Denial::kBudget, {400, "FAILED_PRECONDITION"}},    {Denial::kRate, {429, "RESOURCE_EXHAUSTED"}},
      {Denial::kUpstream, {503, "UNAVAILABLE"}},
  };
  const auto& [usual, name] = kShapes.at(denial);
  const int status = StatusFor(user_agent, usual);
  return {status, json::object{{"error", {{"code", status}, {"message", message}, {"status", name}}}}};
}

}  // namespace cordon::llm
