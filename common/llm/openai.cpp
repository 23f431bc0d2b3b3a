// OpenAI's Chat Completions and Responses APIs.
#include <algorithm>

#include "common/llm/provider.h"
#include "common/llm/request.h"

namespace cordon::llm::openai {
namespace {

void InspectPricing(const json::value& body, Call& call) {
  const std::string_view tier = TextOf(Field(body, "service_tier"));
  if (!IsAmong(tier, {"", "auto", "default", "flex"})) call.variants.emplace(tier);
  if (TextOf(Field(Field(body, "prompt_cache_options"), "ttl")) == "12h") call.variants.emplace("12h");
  if (!Field(body, "audio").is_null()) call.variants.emplace("audio");
}

void InspectChat(const json::value& body, Call& call) {
  InspectPricing(body, call);
  // With both, servers differ in which they obey.
  call.max_output = std::max(StrictCount(body, "max_tokens"), StrictCount(body, "max_completion_tokens"));
  call.choices =
      std::max({StrictCount(body, "n").value_or(1), StrictCount(body, "best_of").value_or(1), uint64_t{1}});
  if (StrictFlag(body, "store") == true) call.features.emplace(kStorage);
  // These models search on every call.
  if (call.models.front().contains("-search-")) call.features.emplace("web_search");

  // A stream tells its usage only if asked.
  const json::value& options = Field(body, "stream_options");
  if (StrictFlag(body, "stream") == true && StrictFlag(options, "include_usage") != true) {
    json::object asking =
        options.is_object() ? json::object(options.get_object(), json::storage_ptr()) : json::object();
    asking["include_usage"] = true;
    call.edits["stream_options"] = std::move(asking);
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

void InspectResponse(const json::value& body, Call& call) {
  InspectPricing(body, call);
  call.max_output = StrictCount(body, "max_output_tokens");
  if (!ItemsOf(Field(body, "context_management")).empty()) call.open_ended = true;
  // It would run on with no reply to meter.
  if (StrictFlag(body, "background") == true) throw BadRequest("a background response cannot be metered");
  const auto store = StrictFlag(body, "store");
  if (store == true) call.features.emplace(kStorage);
  if (!store) call.unless_storage["store"] = false;  // Responses are stored by default.
}

void LimitResponse(const json::value& /*body*/, uint64_t tokens, Edits& edits) {
  edits["max_output_tokens"] = tokens;
}

void InspectObject(const json::value& object, Call& call) {
  const std::string_view type = TextOf(Field(object, "type"));
  if (type == "input_audio") call.variants.emplace("audio");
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

void ReadUsage(const json::value& event, Report& report) {
  const json::value& reply = Field(event, "response").is_object() ? Field(event, "response") : event;
  const json::value& counts = Field(reply, "usage");
  const bool chat = !Field(counts, "prompt_tokens").is_null();
  const auto prompt = CountOf(Field(counts, chat ? "prompt_tokens" : "input_tokens"));
  const auto output = CountOf(Field(counts, chat ? "completion_tokens" : "output_tokens"));
  if (!prompt || !output) return;

  // Cached tokens are part of the prompt's count here.
  const json::value& details = Field(counts, chat ? "prompt_tokens_details" : "input_tokens_details");
  Usage usage{.output = *output};
  usage.cache_read = std::min(CountOf(Field(details, "cached_tokens")).value_or(0), *prompt);
  usage.cache_write =
      std::min(CountOf(Field(details, "cache_write_tokens")).value_or(0), *prompt - usage.cache_read);
  usage.input = *prompt - usage.cache_read - usage.cache_write;
  usage.web_searches = std::ranges::count_if(ItemsOf(Field(reply, "output")), [](const json::value& item) {
    return TextOf(Field(item, "type")) == "web_search_call";
  });
  report.by_model[""] = usage;
  // Some servers count in every chunk of a stream.
  const bool more_to_come =
      std::ranges::any_of(ItemsOf(Field(reply, "choices")), [](const json::value& choice) {
        return Field(choice, "delta").is_object() && Field(choice, "finish_reason").is_null();
      });
  report.final = !more_to_come;
}

ErrorShape Refuse(Denial denial, const std::string& message, std::string_view /*user_agent*/) {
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

const bool kRegistered = Register({
    .name = "openai",
    .upstream = "https://api.openai.com/v1",
    .url_variable = "OPENAI_BASE_URL",
    .url_includes_version = true,
    .keys = {{"OPENAI_API_KEY", "", "sk-", "Authorization", "Bearer ", {}}},
    .passed_headers = {"openai-beta", "originator", "session-id", "session_id", "x-codex-", "x-openai-"},
    .endpoints = {{"POST", "/chat/completions", true, InspectChat, LimitChat},
                  {"POST", "/responses", true, InspectResponse, LimitResponse},
                  {"POST", "/responses/compact", true, InspectPricing},
                  {"POST", "/responses/input_tokens"},
                  {"GET", "/models"},
                  {"GET", "/models/*"}},
    .feature_fields = {{"web_search_options", "web_search"},
                       {"plugins", "plugins"},
                       {"conversation", kStorage},
                       {"previous_response_id", kStorage},
                       {"prompt", kStorage},
                       {"storage_routing", kStorage}},
    .inspect_object = InspectObject,
    .is_client_tool = IsClientTool,
    .read_usage = ReadUsage,
    .error = Refuse,
});

}  // namespace
}  // namespace cordon::llm::openai
