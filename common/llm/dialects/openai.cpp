// OpenAI's Chat Completions, Responses, embeddings and moderations.
#include <algorithm>

#include "common/llm/dialects/dialects.h"
#include "common/llm/request.h"

namespace cordon::llm {
namespace openai {
namespace {

Options OptionsOfTier(std::string_view tier) {
  return IsAmong(tier, {"", "auto", "default", "on_demand", "scale", "standard"})
             ? Options()
             : Options{std::string(tier)};
}

void InspectCompletion(const json::value& body, Call& call) {
  call.streams = StrictFlag(body, "stream") == true;
  const std::string_view tier = TextOf(Field(body, "service_tier"));
  call.options.merge(OptionsOfTier(tier));
  if (IsAmong(tier, {"", "auto"})) call.possible_options.emplace("priority");
  if (TextOf(Field(Field(body, "prompt_cache_options"), "ttl")) == "12h") call.options.emplace("12h");
  if (!Field(body, "audio").is_null()) call.options.emplace("audio");
  if (StrictFlag(body, "store") == true) call.features.emplace(kStorage);
}

// Some servers take 0 for "no limit", so it counts as none.
std::optional<uint64_t> LimitIn(const json::value& body, std::string_view key) {
  const auto limit = StrictCount(Field(body, key), key, 0);
  return limit == 0 ? std::nullopt : limit;
}

void InspectChat(const json::value& body, Call& call) {
  InspectCompletion(body, call);
  // With both, servers differ in which they obey.
  call.max_output = std::max(LimitIn(body, "max_tokens"), LimitIn(body, "max_completion_tokens"));
  if (Field(body, "max_tokens") == 0 || Field(body, "max_completion_tokens") == 0) call.max_output.reset();
  call.choices = std::max(StrictCount(Field(body, "n"), "n").value_or(1),
                          StrictCount(Field(body, "best_of"), "best_of").value_or(1));
  if (!StrictFlag(body, "store")) call.unless_storage["store"] = false;  // Or the project's setting decides.

  // A stream tells its usage only if asked.
  const json::value& options = Field(body, "stream_options");
  if (call.streams && StrictFlag(options, "include_usage") != true) {
    call.edits["stream_options"] = With(options, "include_usage", true);
    call.hides_usage_event = true;
  }
}

void LimitChat(const json::value& body, uint64_t tokens, Edits& edits) {
  if (!Field(body, "max_tokens").is_null()) edits["max_tokens"] = tokens;
  if (!Field(body, "max_completion_tokens").is_null()) edits["max_completion_tokens"] = tokens;
  // A limit above the model's own is an error, and this is the lowest of theirs.
  if (!edits.contains("max_tokens"))
    edits.try_emplace("max_completion_tokens", std::min<uint64_t>(tokens, 16384));
}

void InspectUnlimited(const json::value& body, Call& call) {
  InspectCompletion(body, call);
  // It would run on with no reply to meter.
  if (StrictFlag(body, "background") == true) throw BadRequest("a background response cannot be metered");
}

void InspectResponse(const json::value& body, Call& call) {
  InspectUnlimited(body, call);
  call.max_output = LimitIn(body, "max_output_tokens");
  if (!ItemsOf(Field(body, "context_management")).empty()) {  // A compaction is a reply of its own.
    call.open_ended = true;
    ++call.choices;
  }
  if (!StrictFlag(body, "store")) call.unless_storage["store"] = false;  // Responses are stored by default.
}

void LimitResponse(const json::value& /*body*/, uint64_t tokens, Edits& edits) {
  edits["max_output_tokens"] = tokens;
}

void InspectEmbedding(const json::value& /*body*/, Call& call) { call.max_output = 0; }

void InspectObject(const json::value& object, Call& call) {
  const std::string_view type = TextOf(Field(object, "type"));
  if (type == "input_audio") call.options.emplace("audio");
  if (type == "image_generation") {
    const std::string_view model = TextOf(Field(object, "model"));
    call.image_model = model.empty() ? "gpt-image-1" : model;
  }
  if (!Field(object, "file_data").is_null()) call.open_ended = true;
  // An item with an id and no type is a reference too.
  const bool bare_id = type.empty() && Field(object, "id").is_string() && Field(object, "role").is_null() &&
                       Field(object, "function").is_null();
  if (type == "item_reference" || bare_id) call.features.emplace(kStorage);
}

bool IsClientTool(std::string_view type, const json::value& tool) {
  if (type == "shell") return TextOf(Field(Field(tool, "environment"), "type")) == "local";
  // Tool search may run at the provider, but only over the request's own tools.
  return IsAmong(type, {"function", "custom", "namespace", "local_shell", "apply_patch", "computer",
                        "computer_use_preview", "tool_search", "clock"});
}

uint64_t CountAt(const json::value& object, std::string_view key) {
  return CountOf(Field(object, key)).value_or(0);
}

void ReadHostedTools(const json::value& reply, Usage& usage, Report& report) {
  const auto calls_of = [&](std::string_view type) -> uint64_t {
    return std::ranges::count_if(ItemsOf(Field(reply, "output")), [&](const json::value& item) {
      return TextOf(Field(item, "type")) == type;
    });
  };
  const json::value& tools = Field(reply, "tool_usage");
  usage.web_searches =
      CountOf(Field(Field(tools, "web_search"), "num_requests")).value_or(calls_of("web_search_call"));
  constexpr uint64_t kLargestImage = 6'240;  // In tokens.
  const json::value& images = Field(tools, "image_gen");
  report.images = {.input = CountAt(images, "input_tokens"),
                   .output = CountOf(Field(images, "output_tokens"))
                                 .value_or(calls_of("image_generation_call") * kLargestImage)};
}

// OpenRouter says what it billed. With the user's own key, the model's provider bills the rest.
std::optional<double> BilledIn(const json::value& counts) {
  if (!Field(counts, "cost").is_number()) return std::nullopt;
  const double elsewhere = NumberOf(Field(Field(counts, "cost_details"), "upstream_inference_cost"));
  return NumberOf(Field(counts, "cost")) + (Field(counts, "is_byok") == true ? elsewhere : 0);
}

void ReadEvent(const json::value& event, Report& report) {
  const json::value& reply = Field(event, "response").is_object() ? Field(event, "response") : event;
  report.failed = report.failed || Field(reply, "error").is_object() ||
                  IsAmong(TextOf(Field(event, "type")), {"error", "response.failed"});
  if (const auto tier = TextOf(Field(reply, "service_tier")); !IsAmong(tier, {"", "auto"}))
    report.tier = OptionsOfTier(tier);
  const json::value& counts = Field(reply, "usage");
  const bool chat = !Field(counts, "prompt_tokens").is_null();
  const auto prompt = CountOf(Field(counts, chat ? "prompt_tokens" : "input_tokens"));
  const auto output = CountOf(Field(counts, chat ? "completion_tokens" : "output_tokens"));
  const auto total = CountOf(Field(counts, "total_tokens"));
  if (!prompt || (!output && !total)) return;

  // Some servers count reasoning only in the total. Cached tokens are part of the prompt's count.
  const json::value& details = Field(counts, chat ? "prompt_tokens_details" : "input_tokens_details");
  Usage usage{.output = std::max(output.value_or(0), std::max(total, prompt).value_or(0) - *prompt)};
  usage.cache_read = std::min(CountAt(details, "cached_tokens"), *prompt);
  usage.cache_write = std::min(CountAt(details, "cache_write_tokens"), *prompt - usage.cache_read);
  usage.input = *prompt - usage.cache_read - usage.cache_write;
  ReadHostedTools(reply, usage, report);
  report.by_model[""] = usage;
  report.dollars = BilledIn(counts);
  // Some servers count in every chunk of a stream. OpenRouter's last has a choice that is empty.
  const bool more_to_come =
      std::ranges::any_of(ItemsOf(Field(reply, "choices")), [](const json::value& choice) {
        return Field(choice, "delta").is_object() && Field(choice, "finish_reason").is_null();
      });
  report.final = !more_to_come || report.dollars;
}

}  // namespace
}  // namespace openai

constexpr Dialect kChat{.name = "chat",
                        .inspect = openai::InspectChat,
                        .inspect_object = openai::InspectObject,
                        .is_client_tool = openai::IsClientTool,
                        .limit_output = openai::LimitChat,
                        .read_event = openai::ReadEvent};

constexpr Dialect kResponses{.name = "responses",
                             .inspect = openai::InspectResponse,
                             .inspect_object = openai::InspectObject,
                             .is_client_tool = openai::IsClientTool,
                             .limit_output = openai::LimitResponse,
                             .read_event = openai::ReadEvent};

constexpr Dialect kUnlimitedResponses{.name = "responses",
                                      .inspect = openai::InspectUnlimited,
                                      .inspect_object = openai::InspectObject,
                                      .is_client_tool = openai::IsClientTool,
                                      .read_event = openai::ReadEvent};

constexpr Dialect kEmbeddings{
    .name = "embeddings", .inspect = openai::InspectEmbedding, .read_event = openai::ReadEvent};

constexpr Dialect kModerations{.name = "embeddings", .inspect = openai::InspectEmbedding};

ErrorShape OpenAiError(Denial denial, const std::string& message, std::string_view /*user_agent*/) {
  // Forbidden is 400, the one status that Codex neither retries nor hides the message of.
  static const std::map<Denial, std::tuple<int, const char*, const char*>> kShapes = {
      {Denial::kBadToken, {401, "invalid_request_error", "invalid_api_key"}},
      {Denial::kMalformed, {400, "invalid_request_error", "invalid_request"}},
      {Denial::kForbidden, {400, "invalid_request_error", "refused_by_policy"}},
      {Denial::kTooLarge, {413, "invalid_request_error", "request_too_large"}},
      {Denial::kBudget, {429, "insufficient_quota", "insufficient_quota"}},
      {Denial::kRate, {429, "requests", "rate_limit_exceeded"}},
      {Denial::kUpstream, {502, "server_error", "server_error"}},
  };
  const auto& [status, type, code] = kShapes.at(denial);
  return {status, json::object{
                      {"error", {{"message", message}, {"type", type}, {"param", nullptr}, {"code", code}}}}};
}

}  // namespace cordon::llm
