#pragma once

#include <string>
#include <string_view>

#include "common/sys/files.h"

namespace cordon {

// A 128-bit XXH3 hash, in hex. It finds damage and tells versions of a file apart; it is no signature.
std::string Checksum(std::string_view bytes);
// The same for part of a file. A hole takes no time.
std::string Checksum(const Extent& extent);
// The same for a whole file. It follows no link.
std::string ChecksumOfFile(const fs::path& file);

}  // namespace cordon
