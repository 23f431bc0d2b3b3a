#pragma once

#include <boost/json/value.hpp>

namespace cordon::cli {

// One line of JSON that is valid whatever bytes its strings hold: those that are not UTF-8 become U+FFFD.
std::string JsonLine(const boost::json::value& value);

// In UTC, as RFC 3339 has it.
std::string FormatTime(int64_t milliseconds_since_epoch);

}  // namespace cordon::cli
