#include "cli/json_output.h"

#include <boost/json/serialize.hpp>
#include <boost/locale/utf.hpp>
#include <fmt/chrono.h>

namespace cordon::cli {

std::string JsonLine(const boost::json::value& value) {
  const std::string raw = boost::json::serialize(value);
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

std::string FormatTime(int64_t milliseconds_since_epoch) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(milliseconds_since_epoch / 1000));
}

}  // namespace cordon::cli
