#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/describe.h"

namespace cordon {

// What a run did to a copy-on-write workspace. This is a stored format.

// A path at one time. With a mode of 0, nothing is there.
struct FileState {
  uint32_t mode = 0;
  uint64_t size = 0;
  std::string stamp;  // Differs once anything has written to it. Not set for a folder.

  static FileState Of(const std::optional<struct stat>& status);
  uint32_t Type() const { return mode & S_IFMT; }
  bool operator==(const FileState&) const = default;
};
CORDON_FIELDS(FileState, mode, size, stamp)

struct Change {
  std::string path;
  FileState before;
  FileState after;
  uint64_t offset = 0;     // Of the new content or the link's target, in the file of contents.
  bool contested = false;  // Someone outside changed it too, during the run.

  bool IsFolderOnly() const {
    return (before.mode == 0 || S_ISDIR(before.mode)) && (after.mode == 0 || S_ISDIR(after.mode));
  }
};
CORDON_FIELDS(Change, path, before, after, offset, contested)

struct Changes {
  std::string workspace;
  std::string git_dir;          // If set, paths below .git/ are below this instead.
  std::vector<Change> changes;  // A folder comes before what it holds.
};
CORDON_FORMAT(Changes, ("changes", 2), workspace, git_dir, changes)

// Whether any part of the path is .git.
bool IsInGitDir(std::string_view path);

}  // namespace cordon
