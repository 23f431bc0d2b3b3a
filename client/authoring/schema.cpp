#include "client/authoring/schema.h"

#include <algorithm>

#include "client/policy/keys.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/llm/provider.h"

namespace cordon::client {
namespace {

json::object Reference(std::string_view definition) {
  return {{"$ref", fmt::format("#/definitions/{}", definition)}};
}

json::object TypeSchema(ValueType type) {
  switch (type) {
    case ValueType::kText:
      return {{"type", "string"}};
    case ValueType::kScalar:
      return {{"type", json::array{"string", "number"}}};
    case ValueType::kBool:
      return {{"type", "boolean"}};
    case ValueType::kList:
    case ValueType::kNonEmptyList:
      return {{"type", json::array{"array", "string"}},
              {"items", json::object{{"type", "string"}}},
              {"minItems", type == ValueType::kList ? 0 : 1}};
    case ValueType::kPorts:
      return {{"type", json::array{"array", "integer", "string"}},
              {"items", json::object{{"type", json::array{"integer", "string"}}}}};
    case ValueType::kSecret:
    case ValueType::kSecretOrFalse:
      break;
  }
  json::array forms;
  forms.emplace_back(Reference("secret"));
  if (type == ValueType::kSecretOrFalse) forms.emplace_back(json::object{{"const", false}});
  return {{"anyOf", forms}};
}

json::object KeySchema(const KeyInfo& key) {
  json::object schema = {{"description", key.help}};
  for (const auto& field : TypeSchema(key.type)) schema.insert(field);
  if (key.choices) {
    const auto choices = key.choices();
    schema["enum"] = json::array(choices.begin(), choices.end());
  }
  if (!key.default_text.empty()) schema["x-default"] = key.default_text;
  if (!key.flag.empty()) schema["x-flag"] = fmt::format("--{}", key.flag);
  return schema;
}

json::object ClosedObject(json::object properties) {
  return {{"type", "object"}, {"additionalProperties", false}, {"properties", std::move(properties)}};
}

template <class T>
json::object TableSchema(std::span<const KeyOf<T>> keys) {
  json::object properties;
  json::array required;
  for (const KeyOf<T>& key : keys) {
    properties[key.info.name] = KeySchema(key.info);
    if (key.info.required) required.emplace_back(key.info.name);
  }
  json::object schema = ClosedObject(std::move(properties));
  if (!required.empty()) schema["required"] = std::move(required);
  return schema;
}

// `table` is the schema of one of the section's entries.
json::object SectionSchema(const SectionInfo& section, json::object table, json::object& definitions) {
  json::object schema;
  if (section.shape == Shape::kTable) {
    schema = std::move(table);
  } else if (section.shape == Shape::kVariables) {
    schema = {{"type", "object"},
              {"additionalProperties", json::object{{"type", json::array{"string", "number", "boolean"}}}}};
  } else if (section.shape == Shape::kPerProvider) {
    definitions["provider"] = std::move(table);
    json::object providers;
    for (const llm::Provider& provider : llm::Providers()) providers[provider.name] = Reference("provider");
    schema = ClosedObject(std::move(providers));
    schema["additionalProperties"] = {{"allOf", json::array{Reference("provider")}},
                                      {"required", json::array{"provider"}}};
  } else {
    if (section.shape == Shape::kRules) table["type"] = json::array{"object", "string"};
    schema = {{"type", "array"}, {"items", std::move(table)}};
  }
  schema["description"] = section.help;
  std::vector<std::string> flags;
  for (const EntryFlag& flag : section.flags) flags.push_back(fmt::format("--{}", flag.flag));
  if (!flags.empty()) schema["x-flag"] = Join(flags, ", ");
  return schema;
}

json::object DocumentSchema() {
  json::object secret = TableSchema(SecretKeys());
  secret["description"] = "Where the CLI finds a secret. It has exactly one of these keys";
  secret["minProperties"] = secret["maxProperties"] = 1;
  json::object definitions;
  definitions["secret"] = std::move(secret);

  json::object properties;
  properties["version"] = {
      {"description", "The version of the file's format"}, {"const", 1}, {"x-default", "1"}};
  ForEachSection([&](const auto& section) {
    json::object table = TableSchema(section.keys);
    if (section.info.shape == Shape::kTop) {
      for (const auto& key : table["properties"].as_object()) properties.insert(key);
    } else {
      properties[section.info.name] = SectionSchema(section.info, std::move(table), definitions);
    }
  });
  json::object schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                         {"title", "Cordon policy"},
                         {"definitions", std::move(definitions)}};
  for (const auto& field : ClosedObject(std::move(properties))) schema.insert(field);
  return schema;
}

// Boost.JSON writes only one line.
std::string Indented(const json::value& value, const std::string& margin) {
  if (!value.is_object()) return ToJson(value);
  std::vector<std::string> lines;
  for (const auto& field : value.get_object()) {
    lines.push_back(fmt::format("{}  {}: {}", margin, ToJson(json::string(field.key())),
                                Indented(field.value(), margin + "  ")));
  }
  return fmt::format("{{\n{}\n{}}}", Join(lines, ",\n"), margin);
}

}  // namespace

std::string_view PolicySchema() {
  static const std::string kSchema = Indented(DocumentSchema(), "") + "\n";
  return kSchema;
}

}  // namespace cordon::client
