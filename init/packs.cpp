#include "init/packs.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/sys/checksum.h"

namespace cordon::init {
namespace {

constexpr uint64_t kPackSize = 4 * kMiB;  // A larger file has a pack to itself.
constexpr std::string_view kWhat = "the system's files";

// Gives the size and the checksum of what it could read. Unless `to` is -1 it also copies that, and leaves
// holes for zeros, as gVisor cannot say where a file's holes are.
Packed ReadThrough(const Extent& from, int to, uint64_t to_offset) {
  thread_local std::string buffer(64 * kKiB, '\0');
  Packed read;
  while (read.size < from.size) {
    const ssize_t size = Check(pread(from.fd, buffer.data(), std::min(buffer.size(), from.size - read.size),
                                     static_cast<off_t>(from.offset + read.size)),
                               "read {}", kWhat);
    if (size == 0) break;
    const std::string_view block(buffer.data(), size);
    read.checksum = Checksum(read.checksum + Checksum(block));
    const bool is_last = read.size + block.size() == from.size;  // It sets the length.
    if (to >= 0 && (is_last || block.find_first_not_of('\0') != std::string_view::npos)) {
      Check(lseek(to, static_cast<off_t>(to_offset + read.size), SEEK_SET), "write {}", kWhat);
      WriteAll(to, block, kWhat);
    }
    read.size += block.size();
  }
  return read;
}

}  // namespace

Packed Packs::Add(int file, uint64_t size) {
  if (end_ == 0 || end_ + size > kPackSize) {
    Close();
    name_ = RandomHex(8);
    open_ = OpenBeneath(folder_, name_, O_WRONLY | O_CREAT | O_EXCL, 0600);
    Check(*open_, "save {}", kWhat);
  }
  const uint64_t offset =
      std::exchange(end_, end_ + std::max<uint64_t>(size, 1));  // So no two files share one.
  Packed packed = ReadThrough({file, 0, size}, *open_, offset);
  if (packed.size < size) Check(ftruncate(*open_, static_cast<off_t>(end_)), "save {}", kWhat);
  packed.pack = name_;
  packed.offset = offset;
  return packed;
}

void Packs::Close() {
  open_ = {};
  name_.clear();
  end_ = 0;
}

bool Packs::HasSameContents(int file, const Packed& packed) {
  return ReadThrough({file, 0, packed.size}, -1, 0).checksum == packed.checksum;
}

bool Packs::Extract(const Packed& packed, int file) {
  if (name_ != packed.pack) open_ = OpenBeneath(folder_, name_ = packed.pack, O_RDONLY);
  return open_ && ReadThrough({*open_, packed.offset, packed.size}, file, 0).checksum == packed.checksum;
}

}  // namespace cordon::init
