#pragma once

#include "client/host/environment.h"
#include "common/sys/files.h"

namespace cordon::client {

// Has the caller's own tools unpack an OCI image or a .sif, unless `cache` has its digest already. Returns
// its folder there. `lock` is the cache's. It blocks.
fs::path UnpackImage(const Environment& environment, const fs::path& cache, int lock,
                     const std::string& reference);

}  // namespace cordon::client
