#pragma once

#include <vector>

#include "common/usage.h"

namespace cordon::cli {

// The prices in `file`, if one is named, and after them those that Cordon comes with.
std::vector<Price> LoadPrices(const std::string& file);

}  // namespace cordon::cli
