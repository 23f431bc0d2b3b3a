// The Anthropic Messages API.
#include <algorithm>

#include "common/llm/dialects/dialects.h"
#include "common/llm/request.h"

namespace cordon::llm {
namespace anthropic {
namespace {

void Inspect(const json::value& body, Call& call) {
  call.streams = StrictFlag(body, "stream") == true;
  call.max_output = StrictCount(Field(body, "max_tokens"), "max_tokens", 0);  // 0 only warms the cache.
  if (!Field(body, "compaction").is_null()) call.open_ended = true;
  // Each attempt may be billed in full.
  const json::value& fallbacks = Field(body, "fallbacks");
  for (const json::value& fallback : ItemsOf(fallbacks)) {
    const auto own_limit = StrictCount(Field(fallback, "max_tokens"), "max_tokens", 0);
    if (call.max_output) call.max_output = std::max(call.max_output, own_limit);
    call.open_ended = true;
    ++call.choices;
  }
  if (fallbacks.is_string()) {  // Which models that means is up to the provider.
    call.models.emplace_back("default-fallbacks");
    ++call.choices;
  }
  const std::string_view place = TextOf(Field(body, "inference_geo"));
  if (place.empty()) call.possible_options.emplace("us");
  if (!IsAmong(place, {"", "global"})) call.options.emplace(place);
}

// Sets the limit of one attempt, and keeps its thinking within it.
void LimitAttempt(const json::value& attempt, uint64_t tokens, auto& fields) {
  fields["max_tokens"] = std::min(tokens, CountOf(Field(attempt, "max_tokens")).value_or(tokens));
  const json::value& thinking = Field(attempt, "thinking");
  constexpr uint64_t kLeastThinking = 1024;
  if (CountOf(Field(thinking, "budget_tokens")) >= tokens)
    fields["thinking"] = With(thinking, "budget_tokens", std::max(tokens / 2, kLeastThinking));
}

void LimitOutput(const json::value& body, uint64_t tokens, Edits& edits) {
  LimitAttempt(body, tokens, edits);
  json::array fallbacks(ItemsOf(Field(body, "fallbacks")), json::storage_ptr());
  for (json::value& fallback : fallbacks) {
    if (!Field(fallback, "max_tokens").is_null())
      LimitAttempt(json::value(fallback), tokens, fallback.as_object());
  }
  if (!fallbacks.empty()) edits["fallbacks"] = std::move(fallbacks);
}

void InspectObject(const json::value& object, Call& call) {
  const std::string_view type = TextOf(Field(object, "type"));
  if (TextOf(Field(object, "speed")) == "fast") call.options.emplace("fast");
  if (type.starts_with("compact_")) {  // A reply of its own comes first.
    call.open_ended = true;
    ++call.choices;
  }

  const json::value& source = Field(object, "source");
  if (!source.is_object()) return;
  const std::string_view kind = TextOf(Field(source, "type"));
  if (kind == "base64" && type == "image") {
    AddImage(TextOf(Field(source, "data")), call);
  } else if (kind == "base64") {
    call.open_ended = true;
  } else if (kind != "text" && kind != "content") {
    call.features.emplace(kind == "file" ? kStorage : kUrlSources);
  }
}

bool IsQuotation(const json::value& object) {
  return IsAmong(TextOf(Field(object, "type")), {"text", "web_search_result", "web_fetch_result"});
}

bool IsClientTool(std::string_view type, const json::value& /*tool*/) {
  // Tool search runs at the provider, but only over the request's own tools.
  return type.empty() || type.starts_with("tool_search_tool_") ||
         IsAmong(type, {"custom", "bash", "text_editor", "computer", "computer_toolset", "browser_toolset",
                        "memory", "wait"});
}

// Counts are cumulative, and those that an event leaves null keep their value.
void Overwrite(const json::value& counts, Usage& usage) {
  const auto take = [](const json::value& count, uint64_t& field) { field = CountOf(count).value_or(field); };
  uint64_t writes = usage.cache_write + usage.long_cache_write;
  take(Field(counts, "input_tokens"), usage.input);
  take(Field(counts, "output_tokens"), usage.output);
  take(Field(counts, "cache_read_input_tokens"), usage.cache_read);
  take(Field(counts, "cache_creation_input_tokens"), writes);
  take(Field(Field(counts, "cache_creation"), "ephemeral_1h_input_tokens"), usage.long_cache_write);
  take(Field(Field(counts, "server_tool_use"), "web_search_requests"), usage.web_searches);
  usage.cache_write = writes - std::min(writes, usage.long_cache_write);
}

// Compaction, advisors and fallbacks are counted nowhere else.
void ReadIterations(const json::array& iterations, Report& report) {
  const Usage top = report.by_model[""];
  report.by_model = {{"", {.web_searches = top.web_searches}}};
  for (const json::value& iteration : iterations) {
    Usage usage;
    // Without a split of its own, a cache write is of the kind that the call as a whole made.
    if (top.long_cache_write > 0)
      usage.long_cache_write = CountOf(Field(iteration, "cache_creation_input_tokens")).value_or(0);
    Overwrite(iteration, usage);
    report.by_model[std::string(TextOf(Field(iteration, "model")))] += usage;
  }
}

void ReadEvent(const json::value& event, Report& report) {
  const std::string_view type = TextOf(Field(event, "type"));
  report.failed = report.failed || type == "error";
  const bool starts = type == "message_start";
  const json::value& counts = Field(starts ? Field(event, "message") : event, "usage");
  if (!counts.is_object()) return;
  report.final = !starts && CountOf(Field(counts, "output_tokens"));
  Overwrite(counts, report.by_model[""]);
  if (const std::string_view speed = TextOf(Field(counts, "speed")); !speed.empty())
    report.tier = speed == "standard" ? Options() : Options{std::string(speed)};
  if (const auto place = TextOf(Field(counts, "inference_geo"));
      !IsAmong(place, {"", "global", "not_available"}))
    report.options.emplace(place);
  if (Field(counts, "cost").is_number()) report.dollars = NumberOf(Field(counts, "cost"));  // OpenRouter's.
  if (const json::array& iterations = ItemsOf(Field(counts, "iterations")); !iterations.empty())
    ReadIterations(iterations, report);
}

// Bedrock hands the body to whichever model the path names.
void InspectInvoked(const json::value& body, Call& call) {
  if (!Field(body, "anthropic_version").is_string() || !Field(body, "max_tokens").is_number())
    throw BadRequest("InvokeModel is metered for Claude and for embeddings; call other models with Converse");
  Inspect(body, call);
}

}  // namespace
}  // namespace anthropic

constexpr Dialect kMessages{.name = "messages",
                            .inspect = anthropic::Inspect,
                            .inspect_object = anthropic::InspectObject,
                            .is_quotation = anthropic::IsQuotation,
                            .is_client_tool = anthropic::IsClientTool,
                            .limit_output = anthropic::LimitOutput,
                            .read_event = anthropic::ReadEvent};

constexpr Dialect kInvokedMessages = [] {
  Dialect dialect = kMessages;
  dialect.inspect = anthropic::InspectInvoked;
  return dialect;
}();

ErrorShape AnthropicError(Denial denial, const std::string& message, std::string_view user_agent) {
  static const std::map<Denial, std::pair<int, const char*>> kShapes = {
      {Denial::kBadToken, {401, "authentication_error"}},
      {Denial::kMalformed, {400, "invalid_request_error"}},
      {Denial::kForbidden, {403, "permission_error"}},
      {Denial::kTooLarge, {413, "request_too_large"}},
      {Denial::kBudget, {429, "billing_error"}},
      {Denial::kRate, {429, "rate_limit_error"}},
      {Denial::kUpstream, {502, "api_error"}},
  };
  const auto& [status, type] = kShapes.at(denial);
  return {StatusFor(user_agent, status),
          {{"type", "error"}, {"error", {{"type", type}, {"message", message}}}}};
}

}  // namespace cordon::llm
