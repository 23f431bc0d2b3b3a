// One folder in one file: its files' contents, their list, and the list's size in 16 decimal digits.
// An empty folder is an empty file. Both functions leave out whatever is mounted below the folder.
#pragma once

#include "common/stored/saved_files.h"

namespace cordon {

// It follows no link. The folder may be changing.
void WriteArchive(const fs::path& folder, const std::function<void(std::string_view)>& write);
// Only for use inside a sandbox, as the archive may be a stranger's.
void UnpackArchive(int archive, const fs::path& folder, Owners owners);

// The same on the host, for an open folder that has no mounts. The files that are unpacked are the caller's.
// Both throw for files that come to more than `limit`.
void WriteArchive(int folder, int archive, uint64_t limit);
void UnpackArchive(int archive, int folder, uint64_t limit);

}  // namespace cordon
