#pragma once

#include <map>
#include <string>

#include "common/base/describe.h"
#include "common/sys/files.h"

namespace cordon::init {

// Where a file's contents lie.
struct Packed {
  std::string pack;
  uint64_t offset = 0;
  uint64_t size = 0;
  std::string checksum;

  auto operator<=>(const Packed&) const = default;
};
CORDON_FIELDS(Packed, pack, offset, size, checksum)

// The contents of many files, in a few files of one folder: making a file on the host costs a sandbox far
// more than writing to one. What has been written never changes.
class Packs {
 public:
  explicit Packs(int folder) : folder_(folder) {}

  // Takes the first `size` bytes, or fewer if the file has shrunk.
  Packed Add(int file, uint64_t size);
  // Ends the pack that is being written.
  void Close();
  static bool HasSameContents(int file, const Packed& packed);
  // Returns false if the pack is damaged.
  bool Extract(const Packed& packed, int file);

 private:
  int folder_;
  std::string name_;  // Of the open one.
  Fd open_;
  uint64_t end_ = 0;  // Not 0 while it is being written.
};

}  // namespace cordon::init
