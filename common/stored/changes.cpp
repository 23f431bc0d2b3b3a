#include "common/stored/changes.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {

FileState FileState::Of(const std::optional<struct stat>& status) {
  if (!status) return {};
  if (S_ISDIR(status->st_mode)) return {status->st_mode};
  // Removing one of a file's names changes its ctime, and must not count against the others.
  const timespec changed = status->st_nlink == 1 ? status->st_ctim : timespec{};
  return {status->st_mode, static_cast<uint64_t>(status->st_size),
          fmt::format("{}:{}.{}:{}.{}", status->st_ino, status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                      changed.tv_sec, changed.tv_nsec)};
}

bool IsInGitDir(std::string_view path) {
  return std::ranges::any_of(Split(path, '/'),
                             [](std::string_view part) { return EqualsIgnoringCase(part, ".git"); });
}

}  // namespace cordon
