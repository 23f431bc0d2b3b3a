#pragma once

#include <vector>

#include "common/policy/usage.h"

namespace cordon::cli {

std::vector<Price> LoadPrices(const std::string& file);
std::vector<Price> BuiltInPrices();

}  // namespace cordon::cli
