#pragma once

#include <string_view>

namespace cordon::client {

// A JSON Schema of policy files. Each key also has its flag in "x-flag" and its default in "x-default".
std::string_view PolicySchema();

}  // namespace cordon::client
