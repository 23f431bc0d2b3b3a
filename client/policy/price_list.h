#pragma once

#include "common/policy/policy.h"
#include "common/policy/usage.h"

namespace cordon::client {

PriceList LoadPrices(const std::string& file);
// Adds the built-in lists of the policy's providers.
void AddBuiltInPrices(const Policy& policy, PriceList& prices);

}  // namespace cordon::client
