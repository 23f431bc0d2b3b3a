#include "common/json.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace cordon {

const json::value& Field(const json::value& object, std::string_view key) {
  static const json::value kNull;
  const json::value* field = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return field ? *field : kNull;
}

std::string_view TextOf(const json::value& value) {
  return value.is_string() ? std::string_view(value.get_string()) : std::string_view();
}

std::optional<uint64_t> CountOf(const json::value& value) {
  if (value.is_int64() && value.get_int64() >= 0) return value.get_int64();
  return std::nullopt;
}

const json::array& ItemsOf(const json::value& value) {
  static const json::array kNone;
  return value.is_array() ? value.get_array() : kNone;
}

json::value ParseJson(std::string_view text) {
  json::error_code ignored;
  json::parse_options options;
  options.max_depth = 256;
  return json::parse(text, ignored, {}, options);
}

std::string ToJson(const json::value& value) { return json::serialize(value); }

}  // namespace cordon
