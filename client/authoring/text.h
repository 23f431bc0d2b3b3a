#pragma once

#include <string>

#include "client/authoring/schema.h"
#include "common/base/json.h"
#include "common/policy/policy.h"

namespace cordon::client {

// As a policy file that gives the same policy. A comment names each rule's origin, unless those comments
// would make the file too large to load.
std::string PolicyToml(const Policy& policy);

// A quoted TOML string.
std::string TomlString(std::string_view text);
std::string TomlKey(std::string_view name);
// A table is written inline.
std::string TomlValue(const json::value& value);

}  // namespace cordon::client
