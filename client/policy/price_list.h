#pragma once

#include <vector>

#include "common/policy/usage.h"

namespace cordon::client {

std::vector<Price> LoadPrices(const std::string& file);
std::vector<Price> BuiltInPrices();

}  // namespace cordon::client
