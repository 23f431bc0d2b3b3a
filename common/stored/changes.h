// What a run did to its copy-on-write folders. This is a stored format: a list, and a file of contents.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/describe.h"
#include "common/protocol/tree.h"

namespace cordon {

// A file, link or folder at one time. With a mode of 0, nothing is there.
struct FileState {
  uint32_t mode = 0;
  uint64_t size = 0;
  std::string checksum;  // Of a file's content or a link's target. Empty if it could not be read.

  // Without the checksum. A pipe, socket or device counts as nothing.
  static FileState Of(const std::optional<struct stat>& status);

  bool Exists() const { return mode != 0; }
  bool IsFolder() const { return S_ISDIR(mode); }
  bool HasContent() const { return Exists() && !IsFolder(); }
  // The mode's bits that `apply` carries.
  uint32_t Permissions() const { return mode & (IsFolder() ? ACCESSPERMS | S_ISVTX | S_ISGID : ACCESSPERMS); }
  // Whether they differ in nothing but permissions.
  bool HasSameContent(const FileState& other) const;
  bool IsSame(const FileState& other) const {
    return HasSameContent(other) && Permissions() == other.Permissions();
  }
};
CORDON_FIELDS(FileState, mode, size, checksum)

struct Change {
  std::string path;
  FileState before;
  FileState after;
  uint64_t offset = 0;  // Of the new content, in the file of contents.
  std::string source;   // If set, the new content is not stored, as the base has it at this path.
  int64_t modified_ns = 0;
  uint64_t link_group = 0;  // Hard links to one file share a number other than 0.
  bool contested = false;   // It is in a live folder, where someone else changed it during the run.
  bool damaged = false;     // The run's disk lost part of it.

  bool IsFolderOnly() const { return !before.HasContent() && !after.HasContent(); }
};
CORDON_FIELDS(Change, path, before, after, offset, source, modified_ns, link_group, contested, damaged)

struct TreeChanges {
  Tree tree;
  std::vector<Change> changes;  // Whatever was in a removed folder is listed too.
};
CORDON_FIELDS(TreeChanges, tree, changes)

struct Changes {
  std::vector<TreeChanges> trees;

  // The list's file: a line of JSON, and then that line's checksum.
  std::string Serialize() const;
  // Throws if it is damaged, or names a path outside its trees.
  static Changes Parse(std::string_view bytes);
  // Tells one moment's changes from another's.
  std::string Fingerprint() const;
};
CORDON_FORMAT(Changes, ("changes", 3), trees)

// Whether any part of the path is .git.
bool IsInGitDir(std::string_view path);
// `git status` alone rewrites an index.
bool IsGitIndex(const Tree& tree, std::string_view path);

}  // namespace cordon
