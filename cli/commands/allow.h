#pragma once

#include <string>

#include "common/sys/files.h"

namespace cordon::cli {

// Asks the user about each host that a live run was lately refused, on a terminal in raw mode.
void OfferRefusedHosts(const std::string& id, const fs::path& project, int keys, int screen);

}  // namespace cordon::cli
