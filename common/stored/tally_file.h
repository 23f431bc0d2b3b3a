#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/owned.h"
#include "common/sys/files.h"

namespace cordon {

// What several gateways have counted against one limit.
struct SharedTally {
  std::atomic<uint64_t> name_hash;
  std::atomic<double> committed;  // Spent, or set aside. What a gateway held when it was killed stays so.
  std::atomic<int64_t> calls_in_flight;
  std::atomic<int64_t> heartbeat_ms;  // When a gateway last had a call in flight.
};

// The tallies of a run and its forks, or of a key's sandboxes. Every gateway that has the file counts in it.
// The layout is a stored format.
class TallyFile : Immovable {
 public:
  static constexpr const char* kCommon = "the API key's --total-budget";
  // Its `committed` is the most that kCommon's may come to on this host. Only the server writes it.
  static constexpr const char* kShareOfCommon = "this host's share";

  static Fd OpenOrMake(const fs::path& path);
  explicit TallyFile(int file);
  ~TallyFile();

  // Adds it if it is not there.
  SharedTally& Named(std::string_view name);

 private:
  std::span<SharedTally> tallies_;
};

}  // namespace cordon
