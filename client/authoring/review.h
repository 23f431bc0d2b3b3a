#pragma once

#include "common/policy/policy.h"

namespace cordon::client {

// The rules that can never match, or that another makes pointless, each as "PLACE: why".
std::vector<std::string> PolicyWarnings(const Policy& policy);

// Whether the policy lets a request through, by its rules alone, and the sentence that says why.
std::pair<bool, std::string> ExplainRequest(const Policy& policy, const std::string& method,
                                            std::string_view url);

}  // namespace cordon::client
