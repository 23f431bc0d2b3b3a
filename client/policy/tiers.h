#pragma once

#include "common/policy/policy.h"

namespace cordon::client {

std::vector<std::string> TierNames();
// The policy that a file and the flags go on top of.
Policy TierPreset(std::string_view name);

// Someone who says "untrusted" must not get a network by a forgotten line.
void RefuseWhatTheTierForbids(const Policy& policy);

}  // namespace cordon::client
