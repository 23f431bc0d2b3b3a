// One folder in one file: its files' contents, their list, and the list's size in 16 decimal digits.
// An empty folder is an empty file. Both functions leave out whatever is mounted below the folder.
#pragma once

#include "common/stored/saved_files.h"

namespace cordon {

// The contents of each file lie in the archive itself.
SavedFiles ListOfArchive(int archive, uint64_t longest = std::numeric_limits<uint64_t>::max());

// It follows no link. The folder may be changing.
void WriteArchive(const fs::path& folder, const std::function<void(std::string_view)>& write);
// Only for use inside a sandbox, as the archive may be a stranger's.
void UnpackArchive(int archive, const fs::path& folder, Owners owners);

// The same for an inspector, which can look at nothing but the open folder. That has no mounts.
// Both throw for files that come to more than `limit`.
void WriteArchive(int folder, int archive, uint64_t limit);
void UnpackArchive(int archive, int folder, uint64_t limit);

}  // namespace cordon
