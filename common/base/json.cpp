#include "common/base/json.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/locale/utf.hpp>

#include "common/base/error.h"
#include "common/base/text.h"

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

double NumberOf(const json::value& value) { return value.is_number() ? value.to_number<double>() : 0; }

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

namespace {

// Boost would write 0.26 as 2.6E-1.
std::string Serialize(const json::value& value) {
  if (value.is_double()) return fmt::format("{:.10g}", value.get_double());
  std::vector<std::string> parts;
  for (const json::value& item : ItemsOf(value)) parts.push_back(Serialize(item));
  if (value.is_array()) return fmt::format("[{}]", Join(parts, ","));
  if (!value.is_object()) return ToJson(value);
  for (const auto& field : value.get_object())
    parts.push_back(json::serialize(field.key()) + ":" + Serialize(field.value()));
  return fmt::format("{{{}}}", Join(parts, ","));
}

}  // namespace

std::string JsonLine(const boost::json::value& value) {
  const std::string raw = Serialize(value);
  std::string line;
  for (auto next = raw.begin(); next != raw.end();) {
    const auto start = next;
    const auto point = boost::locale::utf::utf_traits<char>::decode(next, raw.end());
    if (point > 0x10ffff) {
      line += "\\ufffd";
      next = start + 1;
    } else if (point >= 0x7f && point < 0xa0) {
      line += fmt::format("\\u{:04x}", point);  // Valid as it is, but a terminal would obey it.
    } else {
      line.append(start, next);
    }
  }
  return line + "\n";
}

}  // namespace cordon
