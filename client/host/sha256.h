#pragma once

#include "common/sys/files.h"

namespace cordon::client {

// In hex.
std::string Sha256(const Extent& extent);

}  // namespace cordon::client
