// An agent's files of settings. One that ends in .toml is TOML, and any other is JSON, with or without
// comments.
#pragma once

#include <string>

#include "common/base/json.h"

namespace cordon::client {

// Null unless it is a table.
json::value ParseSettings(const std::string& path, std::string_view text);
std::string FormatSettings(const std::string& path, const json::value& settings);
// Tables are merged key by key. Anything else replaces what was there.
void MergeSettings(json::value& below, const json::value& above);

}  // namespace cordon::client
