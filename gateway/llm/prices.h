#pragma once

#include <set>
#include <vector>

#include "common/policy/usage.h"

namespace cordon::gateway {

// The name under which a model is priced, such as "claude-opus-5:fast". A date at the model's end is left out
// unless `exact`.
std::string PriceName(std::string_view model, const std::set<std::string>& variants, bool exact = false);
// The first that matches, or null.
const Price* FindPrice(const std::vector<Price>& prices, std::string_view model,
                       const std::set<std::string>& variants);

const Rates& RatesFor(const Price& price, uint64_t prompt_tokens);
double Cost(const Price& price, const Usage& usage);

}  // namespace cordon::gateway
