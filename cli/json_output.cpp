#include "cli/json_output.h"

#include <boost/json/serialize.hpp>
#include <boost/locale/utf.hpp>
#include <fmt/chrono.h>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"

namespace cordon::cli {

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

}  // namespace cordon::cli
