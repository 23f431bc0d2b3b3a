#pragma once

#include <string>

#include <boost/json/value.hpp>

namespace cordon::cli {

// One line of JSON that is valid whatever bytes its strings hold: those that are not UTF-8 become U+FFFD.
std::string JsonLine(const boost::json::value& value);

}  // namespace cordon::cli
