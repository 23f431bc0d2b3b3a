#include "common/llm/request.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::llm {
namespace {

// "web_search_20250305" and "web_search_preview_2025_03_11" are both "web_search".
std::string_view WithoutDate(std::string_view type) { return type.substr(0, type.find("_20")); }

std::string FeatureOfTool(std::string_view type) {
  if (type.starts_with("web_search")) return "web_search";
  if (type.starts_with("mcp")) return "mcp";
  if (type.empty() || type.size() > 64 || !IsMadeOf(type, "_-."))
    throw BadRequest("a tool has no valid type");
  return std::string(type);
}

class Walk {
 public:
  Walk(const Provider& provider, Call& call) : provider_(&provider), call_(&call) {}

  void Visit(const json::value& value) {
    for (const json::value& item : ItemsOf(value)) Visit(item);
    if (!value.is_object()) return;
    provider_->inspect_object(value, *call_);
    for (const auto& field : value.get_object()) {
      if (field.value().is_null() || IsOpaqueToProvider(field.key(), value)) continue;
      VisitField(field.key(), field.value());
    }
  }

  void AddModel(const json::value& name) {
    const std::string_view model = TextOf(name);
    if (model.empty() || model.size() > 256 || !IsMadeOf(model, "._-:/@+[]")) {
      throw BadRequest("a model's name is missing, or is not plain text");
    }
    if (call_->models.size() > 64) throw BadRequest("the request names too many models");
    if (std::ranges::count(call_->models, model) == 0) call_->models.emplace_back(model);
  }

 private:
  // Schemas, and the arguments of the agent's tools, may use any word. The provider does not act on them.
  static bool IsOpaqueToProvider(std::string_view key, const json::value& object) {
    return IsAmong(key, {"input_schema", "output_schema", "parameters", "schema", "input_examples",
                         "metadata", "client_metadata", "logit_bias", "arguments", "headers", "env"}) ||
           (key == "input" && TextOf(Field(object, "type")).ends_with("tool_use"));
  }

  void VisitField(std::string_view key, const json::value& value) {
    // Go's decoder, for one, takes "Model" and even "toolſ" for the fields that we look for.
    if (!IsMadeOf(key, "_-.") || key != Lowercase(key)) {
      throw BadRequest(fmt::format("the field \"{}\" is not in lowercase ASCII", key.substr(0, 64)));
    }
    if (key == "model") AddModel(value);
    if (key == "models")
      std::ranges::for_each(ItemsOf(value), [&](const json::value& name) { AddModel(name); });
    if (key == "tools")
      std::ranges::for_each(ItemsOf(value), [&](const json::value& tool) { VisitTool(tool); });
    if (key == "definition" || (key == "tools" && value.is_object())) VisitTool(value);
    if (key == "file_id") call_->features.emplace(kStorage);
    if (IsAmong(key, {"image_url", "file_url", "audio_url", "video_url"})) VisitUrl(key, value);
    Visit(value);
  }

  void VisitTool(const json::value& tool) {
    const std::string_view type = WithoutDate(TextOf(Field(tool, "type")));
    if (tool.is_object() && !provider_->is_client_tool(type, tool))
      call_->features.insert(FeatureOfTool(type));
  }

  void VisitUrl(std::string_view key, const json::value& value) {
    const std::string_view url = TextOf(value.is_object() ? Field(value, "url") : value);
    if (!url.starts_with("data:")) {
      call_->features.emplace(kUrlSources);
    } else if (key == "image_url") {
      AddImage(url, *call_);
    } else {
      call_->open_ended = true;
    }
  }

  const Provider* provider_;
  Call* call_;
};

}  // namespace

Call Inspect(const Provider& provider, const Endpoint& endpoint, const json::value& body) {
  Call call;
  Walk walk(provider, call);
  walk.AddModel(Field(body, "model"));
  walk.Visit(body);
  for (const auto& [field, feature] : provider.feature_fields) {
    const json::value& value = Field(body, field);
    if (!value.is_null() && !(value.is_array() && value.get_array().empty())) call.features.emplace(feature);
  }
  if (endpoint.inspect) endpoint.inspect(body, call);
  call.open_ended =
      call.open_ended || !call.features.empty() || call.models.size() > 1 || !endpoint.limit_output;
  return call;
}

std::optional<uint64_t> StrictCount(const json::value& object, std::string_view key) {
  const json::value& value = Field(object, key);
  const auto count = CountOf(value);
  // Some servers take 0 for "no limit".
  if (!value.is_null() && (count.value_or(0) == 0 || count > 1'000'000'000)) {
    throw BadRequest(fmt::format("{} must be a whole number from 1 to a billion", key));
  }
  return count;
}

std::optional<bool> StrictFlag(const json::value& object, std::string_view key) {
  const json::value& value = Field(object, key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_bool()) throw BadRequest(fmt::format("{} must be true or false", key));
  return value.get_bool();
}

void AddImage(std::string_view encoded, Call& call) {
  ++call.images;
  call.image_bytes += encoded.size();
}

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace cordon::llm
