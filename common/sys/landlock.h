#pragma once

#include <linux/landlock.h>

#include <cstdint>
#include <vector>

#include "common/sys/files.h"

namespace cordon {

// From now on, this thread and all that it starts have only the given rights, below the given paths. A path
// that does not exist is passed over.
void RestrictFiles(const std::vector<std::pair<fs::path, uint64_t>>& rights);

inline constexpr uint64_t kEveryFileRight = (LANDLOCK_ACCESS_FS_REFER << 1) - 1;

}  // namespace cordon
