#include "client/authoring/text.h"

#include "client/policy/keys.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"

namespace cordon::client {
namespace {

// A longer list gets a line for each item. That reads better, and the reader limits the dots in a line.
constexpr size_t kLongestInlineList = 100;

std::string TomlLine(std::string_view key, const json::value& value) {
  const bool is_empty = value.is_null() || (value.is_string() && value.get_string().empty()) ||
                        (value.is_array() && value.get_array().empty());
  return is_empty ? "" : fmt::format("{} = {}\n", key, TomlValue(value));
}

std::string TomlHeader(const SectionInfo& section, const std::string& label, bool with_origins) {
  if (section.shape == Shape::kTop) return "";
  if (section.shape == Shape::kTable) return fmt::format("\n[{}]\n", section.name);
  if (section.shape == Shape::kPerProvider) return fmt::format("\n[{}.{}]\n", section.name, label);
  return fmt::format("\n[[{}]]{}\n", section.name,
                     with_origins && !label.empty() ? "  # " + Printable(label) : "");
}

std::string TomlVariables(std::string_view section, const std::map<std::string, std::string>& variables) {
  std::string text = variables.empty() ? "" : fmt::format("\n[{}]\n", section);
  for (const auto& [name, value] : variables)
    text += fmt::format("{} = {}\n", TomlKey(name), TomlString(value));
  return text;
}

template <class T>
std::string TomlSection(const Section<T>& section, const Policy& policy, bool with_origins) {
  if (section.info.shape == Shape::kVariables) return TomlVariables(section.info.name, policy.env);
  std::string text;
  for (const Entry<T>& entry : section.list(policy)) {
    std::string lines;
    for (const KeyOf<T>& key : section.keys) lines += TomlLine(key.info.name, key.get(entry.value));
    if (!lines.empty()) text += TomlHeader(section.info, entry.label, with_origins) + lines;
  }
  return text;
}

std::string TomlDocument(const Policy& policy, bool with_origins) {
  std::string text = "version = 1\n";
  if (policy.tier != "standard") text += fmt::format("# With what the {} tier sets.\n", policy.tier);
  ForEachSection([&](const auto& section) { text += TomlSection(section, policy, with_origins); });
  return text;
}

}  // namespace

// A JSON string is a TOML string too, except that TOML forbids a raw DEL.
std::string TomlString(std::string_view text) {
  return Replaced(std::string(Trim(JsonLine(json::string(text)))), "\x7f", "\\u007f");
}

std::string TomlKey(std::string_view name) {
  return !name.empty() && IsMadeOf(name, "_") ? std::string(name) : TomlString(name);
}

std::string TomlValue(const json::value& value) {
  if (value.is_string()) return TomlString(TextOf(value));
  if (value.is_double()) return fmt::format("{}", value.get_double());
  if (!value.is_structured()) return ToJson(value);
  std::vector<std::string> items;
  if (value.is_object()) {
    for (const auto& field : value.get_object())
      items.push_back(fmt::format("{} = {}", TomlKey(field.key()), TomlValue(field.value())));
    return fmt::format("{{ {} }}", Join(items, ", "));
  }
  for (const json::value& item : value.get_array()) items.push_back(TomlValue(item));
  const std::string line = Join(items, ", ");
  return line.size() <= kLongestInlineList ? fmt::format("[{}]", line)
                                           : fmt::format("[\n  {},\n]", Join(items, ",\n  "));
}

std::string PolicyToml(const Policy& policy) {
  const std::string text = TomlDocument(policy, true);
  return text.size() <= kMaxTomlSize ? text : TomlDocument(policy, false);
}

}  // namespace cordon::client
