#include "common/stored/tally_file.h"

#include <sys/mman.h>

#include "common/base/error.h"
#include "common/sys/checksum.h"

namespace cordon {
namespace {

constexpr size_t kTallyFileSize = 4096;

}  // namespace

// In full, as a write to a mapped hole on a full disk would kill the gateway.
Fd TallyFile::OpenOrMake(const fs::path& path) {
  Fd file = Open(path, O_RDWR | O_CREAT, 0600);
  errno = posix_fallocate(*file, 0, kTallyFileSize);
  if (errno != 0) Check(-1, "make {}", path.native());
  return file;
}

TallyFile::TallyFile(int file) {
  void* const mapped = mmap(nullptr, kTallyFileSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) Check(-1, "open the shared budget");
  tallies_ = {static_cast<SharedTally*>(mapped), kTallyFileSize / sizeof(SharedTally)};
}

TallyFile::~TallyFile() { munmap(tallies_.data(), kTallyFileSize); }

SharedTally& TallyFile::Named(std::string_view name) {
  const uint64_t hash = std::stoull(Checksum(name).substr(0, 16), nullptr, 16);
  for (SharedTally& tally : tallies_) {
    uint64_t found = 0;
    if (tally.name_hash.compare_exchange_strong(found, hash) || found == hash) return tally;
  }
  Fail("more than {} budgets cannot be shared", tallies_.size());
}

}  // namespace cordon
