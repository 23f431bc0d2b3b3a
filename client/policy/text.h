#pragma once

#include "common/policy/policy.h"

namespace cordon::client {

// As a policy file that gives the same policy.
std::string PolicyToml(const Policy& policy);

std::string_view PolicySchema();

}  // namespace cordon::client
