#include "client/bring/settings.h"

#include <boost/json/parse.hpp>

#include "client/authoring/text.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"

namespace cordon::client {

json::value ParseSettings(const std::string& path, std::string_view text) {
  json::value settings;
  if (path.ends_with(".toml")) {
    try {
      ReadToml(text, path, [&](const Setting& top) { settings = ParseJson(top.Json()); });
    } catch (const Error&) {
      return {};
    }
  } else {
    json::error_code ignored;
    json::parse_options options;
    options.allow_comments = options.allow_trailing_commas = true;
    settings = json::parse(text.substr(text.starts_with("\ufeff") ? 3 : 0), ignored, {}, options);
  }
  return settings.is_object() ? settings : json::value();
}

std::string FormatSettings(const std::string& path, const json::value& settings) {
  if (!path.ends_with(".toml")) return JsonLine(settings);
  std::string text;
  for (const auto& field : settings.as_object())
    text += fmt::format("{} = {}\n", TomlKey(field.key()), TomlValue(field.value()));
  return text;
}

void MergeSettings(json::value& below, const json::value& above) {
  if (!below.is_object() || !above.is_object()) {
    if (!above.is_null()) below = above;
    return;
  }
  for (const auto& field : above.get_object()) MergeSettings(below.get_object()[field.key()], field.value());
}

}  // namespace cordon::client
