#include "common/llm/request.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/llm/allowlist.h"

namespace cordon::llm {
namespace {

constexpr size_t kLongestName = 64;
constexpr size_t kMostNames = 64;  // Of models, and of features.

bool IsUppercase(char letter) { return letter >= 'A' && letter <= 'Z'; }

std::string SnakeCase(std::string_view name) {
  std::string snake;
  for (const char letter : name)
    snake += IsUppercase(letter) ? "_" + Lowercase({&letter, 1}) : std::string{letter};
  return snake;
}

std::string CamelCase(std::string_view name) {
  std::string camel;
  for (size_t at = 0; at < name.size(); ++at) {
    if (name[at] != '_')
      camel += at > 0 && name[at - 1] == '_' ? static_cast<char>(toupper(name[at])) : name[at];
  }
  return camel;
}

// "web_fetch_20250910" is "web_fetch".
std::string_view WithoutDate(std::string_view type) { return type.substr(0, type.find("_20")); }

std::string FeatureOfTool(std::string_view type) {
  type.remove_prefix(type.find(':') + 1);
  if (type.starts_with("web_search")) return "web_search";
  if (type.starts_with("mcp")) return "mcp";
  if (type.empty() || type.size() > kLongestName || !IsMadeOf(type, "_-."))
    throw BadRequest("a tool has no valid type");
  return FeatureFor(type);
}

class Walk {
 public:
  Walk(const Dialect& dialect, Call& call)
      : dialect_(&dialect), list_(&AllowlistOf(dialect.name)), call_(&call) {}

  void VisitBody(const json::value& body) { Visit(body, &list_->fields); }

  void AddModel(std::string_view model) {
    if (dialect_->has_camel_case && model.starts_with("models/")) model.remove_prefix(model.find('/') + 1);
    if (model.empty() || model.size() > 256 || !IsMadeOf(model, "._-:/@+[]~")) {
      throw BadRequest("a model's name is missing, or is not plain text");
    }
    if (call_->models.size() > kMostNames) throw BadRequest("the request names too many models");
    if (std::ranges::count(call_->models, model) == 0) call_->models.emplace_back(model);
  }

 private:
  // `known` is null below what needs a feature, so that one flag allows all of it.
  using Known = const Allowlist::Entries*;

  void Visit(const json::value& value, Known known) {
    for (const json::value& item : ItemsOf(value)) Visit(item, known);
    if (!value.is_object()) return;
    if (dialect_->inspect_object) dialect_->inspect_object(value, *call_);
    for (const auto& field : value.get_object()) {
      if (std::ranges::none_of(field.key(), IsUppercase) || !dialect_->has_camel_case) {
        VisitField(value, field.key(), field.value(), known);
        continue;
      }
      const std::string name = SnakeCase(field.key());
      if (known &&
          (CamelCase(name) != field.key() || name.starts_with('_') || value.get_object().contains(name))) {
        throw BadRequest(fmt::format("the field \"{}\" is misspelt or repeated",
                                     std::string_view(field.key()).substr(0, kLongestName)));
      }
      VisitField(value, name, field.value(), known);
    }
  }

  void VisitField(const json::value& object, std::string_view name, const json::value& value, Known known) {
    const Allowlist::Entries& entries = known ? *known : list_->nested;
    const auto entry = entries.find(name);
    if (entry != entries.end() && entry->second.is_opaque) return;
    if (entry == entries.end() && known) CheckSpelling(name);
    if (value.is_null() || (value.is_array() && value.get_array().empty())) return;
    if (entry == entries.end() && known) AddFeature(FeatureFor(name));
    if (entry != entries.end() && !entry->second.feature.empty()) AddFeature(entry->second.feature);
    const Known below =
        known && entry != entries.end() && entry->second.feature.empty() ? &list_->nested : nullptr;

    if (name == "model") AddModel(TextOf(value));
    if (name == "models") {
      for (const json::value& model : ItemsOf(value)) AddModel(TextOf(model));
    }
    if (below && value.is_string()) VisitText(object, name, value.get_string());
    if (!dialect_->is_client_tool || !IsAmong(name, {"tools", "definition"})) {
      Visit(value, below);
      return;
    }
    for (const json::value& tool : ItemsOf(value)) VisitTool(tool, below);
    if (value.is_object()) VisitTool(value, below);
  }

  void VisitTool(const json::value& tool, Known known) {
    const std::string_view type = WithoutDate(TextOf(Field(tool, "type")));
    const bool is_hosted = tool.is_object() && !dialect_->is_client_tool(type, tool);
    if (is_hosted) AddFeature(FeatureOfTool(type));
    Visit(tool, is_hosted ? nullptr : known);
  }

  // Finds what the provider would fetch, and the media whose size says little of their tokens.
  void VisitText(const json::value& object, std::string_view name, std::string_view text) {
    const bool is_link = name == "url" || name.ends_with("_url");
    if (!is_link && name != "data" && name != "file_data") return;
    if (dialect_->is_quotation && dialect_->is_quotation(object)) return;
    if (is_link && text.starts_with("data:image/")) {
      AddImage(text, *call_);
    } else if (text.starts_with("data:")) {
      call_->open_ended = true;
    } else if (is_link || text.contains(':')) {
      AddFeature(kUrlSources);  // Base64 has no colon.
    }
  }

  static void CheckSpelling(std::string_view name) {
    // Go's decoder, for one, takes "Model" and even "toolſ" for the fields that we look for.
    if (name.empty() || name.size() > kLongestName || !IsMadeOf(name, "_-.") || name != Lowercase(name)) {
      throw BadRequest(fmt::format("the field \"{}\" is not a short name in lowercase ASCII",
                                   name.substr(0, kLongestName)));
    }
  }

  void AddFeature(std::string_view name) {
    if (call_->features.size() > kMostNames) throw BadRequest("the request has too many unknown fields");
    call_->features.emplace(name);
  }

  const Dialect* dialect_;
  const Allowlist* list_;
  Call* call_;
};

// Some models reach out with no tool in the request.
void InspectModels(Call& call) {
  for (const std::string& model : call.models) {
    for (const std::string_view mark : {"-search-", ":online", "deep-research", "sonar"}) {
      if (model.contains(mark)) call.features.emplace("web_search");
    }
    if (model.contains("@preset/")) call.features.emplace("presets");  // OpenRouter's, which may hold tools.
  }
}

}  // namespace

Call Inspect(const Dialect& dialect, std::string_view model, const json::value& body) {
  Call call;
  Walk walk(dialect, call);
  if (!model.empty()) walk.AddModel(model);
  if (const json::value& own = Field(body, "model"); !own.is_null()) walk.AddModel(TextOf(own));
  const bool is_addressed = !call.models.empty();
  walk.VisitBody(body);
  if (!is_addressed && dialect.read_event) throw BadRequest("the request names no model");
  dialect.inspect(body, call);
  InspectModels(call);
  for (const std::string& option : call.options) {
    if (option.size() > kLongestName || !IsMadeOf(option, "_-"))
      throw BadRequest("a tier of service or a region is not a short name");
  }
  call.open_ended = call.open_ended || !call.features.empty() || call.models.size() > 1;
  return call;
}

std::string FeatureFor(std::string_view name) { return Replaced(Lowercase(name), "-", "_"); }

std::optional<uint64_t> StrictCount(const json::value& value, std::string_view name, uint64_t least) {
  const auto count = CountOf(value);
  if (!value.is_null() && (!count || count < least || count > 1'000'000'000))
    throw BadRequest(fmt::format("{} must be a whole number from {} to a billion", name, least));
  return count;
}

std::optional<bool> StrictFlag(const json::value& object, std::string_view key) {
  const json::value& value = Field(object, key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_bool()) throw BadRequest(fmt::format("{} must be true or false", key));
  return value.get_bool();
}

std::string SpellingOf(const json::value& object, std::string_view key) {
  return object.is_object() && object.get_object().contains(key) ? std::string(key) : CamelCase(key);
}

const json::value& EitherField(const json::value& object, std::string_view key) {
  return Field(object, SpellingOf(object, key));
}

json::object With(const json::value& object, std::string_view key, json::value value) {
  json::object copy =
      object.is_object() ? json::object(object.get_object(), json::storage_ptr()) : json::object();
  copy[key] = std::move(value);
  return copy;
}

void AddImage(std::string_view encoded, Call& call) {
  ++call.images;
  call.image_bytes += encoded.size();
}

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace cordon::llm
