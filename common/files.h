#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "common/fd.h"

namespace cordon {

namespace fs = std::filesystem;

Fd Open(const fs::path& path, int flags, mode_t mode = 0);
struct stat StatusOf(int fd);

std::string ReadFile(const fs::path& path, size_t limit = std::numeric_limits<size_t>::max());
// Creates or replaces a file.
void WriteFile(const fs::path& path, std::string_view content, mode_t mode = 0644);
// A reader sees the old content or the new, and never a part.
void ReplaceFile(const fs::path& path, std::string_view content, mode_t mode = 0600);
// Writes to a file that the kernel provides, such as a cgroup's.
void WriteSetting(const fs::path& path, std::string_view value);

// Makes a folder with exactly this mode, and any missing parents.
void MakeFolder(const fs::path& path, mode_t mode = 0755);
// Whether `path` is `folder` or lies below it, by their spelling alone.
bool IsWithin(const fs::path& path, const fs::path& folder);

// Holds an exclusive flock on `path` while the descriptor is open.
Fd Lock(const fs::path& path, int flags = O_RDONLY);

}  // namespace cordon
