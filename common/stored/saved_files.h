// Files as a list and packs, which is how a system and a snapshot's folders are stored. A sandbox wrote them,
// so their owners and their setuid bits are restored only inside one.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/document.h"
#include "common/sys/files.h"

namespace cordon {

// Where a file's contents lie.
struct Packed {
  std::string pack;
  uint64_t offset = 0;
  uint64_t size = 0;
  std::string checksum;

  auto operator<=>(const Packed&) const = default;
};
CORDON_FIELDS(Packed, pack, offset, size, checksum)

struct SavedFile {
  std::string path;   // It starts with a slash.
  uint32_t mode = 0;  // With its type. 0: it was removed.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t mtime_ns = 0;
  std::string target;              // Of a link.
  std::optional<Packed> contents;  // Hard links have the same.

  // Without a regular file's contents. A socket or a device counts as removed.
  static SavedFile Describe(int folder, const std::string& name, std::string path, const struct stat& status);
  bool operator==(const SavedFile&) const = default;
};
CORDON_FIELDS(SavedFile, path, mode, uid, gid, mtime_ns, target, contents)

// A folder comes before what it holds.
struct SavedFiles {
  static constexpr const char* kSystemListName = "system.json";  // Beside its packs.

  std::vector<SavedFile> files;
  // They are what a system base could not hold. A removal of /opt/app then removes what the image has there,
  // and leaves what the system base has.
  bool completes_base = false;

  // Throws unless each file lies in a folder that the list itself makes, so that no path leads through a link
  // or out of the top.
  void RequireTree() const;
  // What restoring them writes at most. Contents may overlap, so the packs' own size is no bound.
  uint64_t ContentBytes() const;
};
CORDON_FORMAT(SavedFiles, ("saved_files", 1, true), files, completes_base)

// Gives each block in turn. Returns the size and the checksum of what it read, which is less if the file has
// shrunk.
Packed ReadBlocks(const Extent& from, const std::function<void(std::string_view)>& take = {});
// Writes at the file's offset, and leaves a hole for a block of zeros: gVisor cannot say where a file's holes
// are.
void WriteSparsely(int file, std::string_view block);

enum class Owners : uint8_t { kRestored, kOurs };
// Makes the files below `root`. `open_pack` gives a descriptor that it keeps, or -1. `remove`, if given,
// carries out the list's removals.
void RestoreFiles(const SavedFiles& list, const std::string& root, Owners owners,
                  const std::function<int(const std::string&)>& open_pack,
                  const std::function<void(const std::string&)>& remove = nullptr);

}  // namespace cordon
