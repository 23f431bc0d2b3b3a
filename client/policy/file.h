#pragma once

#include <string>
#include <string_view>

#include "client/host/environment.h"
#include "common/policy/policy.h"
#include "common/sys/files.h"

namespace cordon::client {

// Relative paths in the document start from the file's folder. `tier` takes the place of the file's.
Policy ParsePolicy(const Environment& environment, std::string_view document, const fs::path& file,
                   std::string tier = {});

}  // namespace cordon::client
