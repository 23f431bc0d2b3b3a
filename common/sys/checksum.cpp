#include "common/sys/checksum.h"

#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon {
namespace {

constexpr uint64_t kBlock = 256 * kKiB;

// Leaves out blocks of zeros, so that a hole and written zeros give the same result.
class BlockHasher {
 public:
  explicit BlockHasher(uint64_t size) : hash_{size, 0} {}

  void Add(uint64_t offset, std::string_view block) {
    if (block.front() == '\0' && block.starts_with(block.substr(1))) return;
    const std::array pair = {hash_, XXH3_128bits_withSeed(block.data(), block.size(), offset)};
    hash_ = XXH3_128bits(pair.data(), sizeof pair);
  }
  std::string Finish() const { return fmt::format("{:016x}{:016x}", hash_.high64, hash_.low64); }

 private:
  XXH128_hash_t hash_;
};

}  // namespace

std::string Checksum(std::string_view bytes) {
  BlockHasher hasher(bytes.size());
  for (uint64_t at = 0; at < bytes.size(); at += kBlock) hasher.Add(at, bytes.substr(at, kBlock));
  return hasher.Finish();
}

std::string Checksum(const Extent& extent) {
  BlockHasher hasher(extent.size);
  for (uint64_t at = 0; at < extent.size; at += kBlock) {
    if (extent.size > kBlock) {
      const off_t data = lseek(extent.fd, static_cast<off_t>(extent.offset + at), SEEK_DATA);
      if (data < 0 && errno == ENXIO) break;
      at = (Check(data, "seek in a file") - extent.offset) / kBlock * kBlock;
      if (at >= extent.size) break;
    }
    hasher.Add(at, TextOf(Extent{extent.fd, extent.offset + at, std::min(kBlock, extent.size - at)}));
  }
  return hasher.Finish();
}

std::string ChecksumOfFile(const fs::path& file) {
  const Fd opened = Open(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return Checksum(Extent{*opened, 0, static_cast<uint64_t>(StatusOf(*opened).st_size)});
}

}  // namespace cordon
