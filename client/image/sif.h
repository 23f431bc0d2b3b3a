// Apptainer's and Singularity's image files.
#pragma once

#include <optional>

#include "client/host/environment.h"
#include "common/sys/files.h"

namespace cordon::client {

bool IsSif(const fs::path& file);

// Where the image's root file system lies in the file, as a SquashFS. Throws if it has none.
Extent FindSifRoot(int file, const std::string& name);

// An OCI configuration that starts its commands as Apptainer would.
std::string SifConfiguration();

}  // namespace cordon::client
