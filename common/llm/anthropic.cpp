// The Anthropic Messages API.
#include <algorithm>

#include "common/llm/provider.h"
#include "common/llm/request.h"

namespace cordon::llm::anthropic {
namespace {

void Inspect(const json::value& body, Call& call) {
  call.max_output = StrictCount(body, "max_tokens");
  if (!Field(body, "compaction").is_null()) call.open_ended = true;
  // Which models that means is up to the provider.
  if (Field(body, "fallbacks").is_string()) call.models.emplace_back("default-fallbacks");
  if (const auto place = TextOf(Field(body, "inference_geo")); !place.empty() && place != "global") {
    call.variants.emplace(place);
  }
}

void LimitOutput(const json::value& body, uint64_t tokens, Edits& edits) {
  edits["max_tokens"] = tokens;
  if (CountOf(Field(Field(body, "thinking"), "budget_tokens")) >= tokens) {
    json::value thinking(Field(body, "thinking"), json::storage_ptr());
    thinking.as_object()["budget_tokens"] = std::max<uint64_t>(tokens / 2, 1024);  // The least that it takes.
    edits["thinking"] = std::move(thinking);
  }
}

void InspectObject(const json::value& object, Call& call) {
  const std::string_view type = TextOf(Field(object, "type"));
  if (TextOf(Field(object, "speed")) == "fast") call.variants.emplace("fast");
  if (type.starts_with("compact_")) call.open_ended = true;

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

void ReadUsage(const json::value& event, Report& report) {
  const bool starts = TextOf(Field(event, "type")) == "message_start";
  const json::value& counts = Field(starts ? Field(event, "message") : event, "usage");
  if (!counts.is_object()) return;
  report.final = !starts && CountOf(Field(counts, "output_tokens"));
  Overwrite(counts, report.by_model[""]);

  // Compaction, advisors and fallbacks are counted nowhere else.
  const json::array& iterations = ItemsOf(Field(counts, "iterations"));
  if (iterations.empty()) return;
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

ErrorShape Refuse(Denial denial, const std::string& message, std::string_view user_agent) {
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
  // On a 400 or a 403, Claude Code would quietly go on with an older model.
  const bool falls_back = user_agent.starts_with("claude-cli/") && (status == 400 || status == 403);
  return {falls_back ? 429 : status, {{"type", "error"}, {"error", {{"type", type}, {"message", message}}}}};
}

const bool kRegistered = Register({
    .name = "anthropic",
    .upstream = "https://api.anthropic.com",
    .url_variable = "ANTHROPIC_BASE_URL",
    .url_includes_version = false,
    .keys = {{"ANTHROPIC_API_KEY", "sk-ant-api", "sk-ant-", "x-api-key", "", {}},
             {"CLAUDE_CODE_OAUTH_TOKEN",
              "sk-ant-oat",
              "sk-ant-oat01-",
              "Authorization",
              "Bearer ",
              {{"anthropic-beta", "oauth-2025-04-20"}}},
             {"ANTHROPIC_AUTH_TOKEN", "", "sk-ant-", "Authorization", "Bearer ", {}}},
    .passed_headers = {"anthropic-", "x-app", "x-claude-code-"},
    .endpoints = {{"POST", "/messages", true, Inspect, LimitOutput},
                  {"POST", "/messages/count_tokens"},
                  {"GET", "/models"},
                  {"GET", "/models/*"}},
    .feature_fields = {{"mcp_servers", "mcp"}, {"container", "code_execution"}, {"thread", kStorage}},
    .inspect_object = InspectObject,
    .is_client_tool = IsClientTool,
    .read_usage = ReadUsage,
    .error = Refuse,
});

}  // namespace
}  // namespace cordon::llm::anthropic
