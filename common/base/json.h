#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <boost/json/value.hpp>

// Reading JSON that others wrote. Whatever is absent, or of another type, reads as empty.
namespace cordon {

namespace json = boost::json;

const json::value& Field(const json::value& object, std::string_view key);
std::string_view TextOf(const json::value& value);
std::optional<uint64_t> CountOf(const json::value& value);
const json::array& ItemsOf(const json::value& value);

// Null if it is not JSON.
json::value ParseJson(std::string_view text);
std::string ToJson(const json::value& value);
// One line of JSON that is valid whatever bytes its strings hold: those that are not UTF-8 become U+FFFD.
std::string JsonLine(const json::value& value);
double NumberOf(const json::value& value);

}  // namespace cordon
