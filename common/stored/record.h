// A run's record is lines of JSON. Each ends in the SHA-256 of the last line's hash and its own text up to
// there. The last is the seal, with the host's Ed25519 signature of the hash before it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/base/json.h"

namespace cordon {

inline constexpr uint64_t kRecordVersion = 1;

// The hash chain of a record, as far as it has got.
struct Chain {
  std::string hash;
  uint64_t length = 0;

  // The next line, with its newline.
  std::string Append(std::string_view kind, const json::object& fields);
  // Takes a line that was written before. Returns false if it is not the one that comes next.
  bool Follow(std::string_view line);

 private:
  std::string Extend(std::string_view body);
};
CORDON_FIELDS(Chain, hash, length)

// What is needed to seal a record.
struct RecordEnd {
  bool takes_seal = false;  // Not if it has one, or if its chain is broken.
  bool has_exit = false;
  uint64_t bytes = 0;  // Without a last line that a crash cut off.
  Chain chain;
};
CORDON_FORMAT(RecordEnd, ("record_end", 1), takes_seal, has_exit, bytes, chain)

RecordEnd FindRecordEnd(std::string_view record);

// The lines that are whole and are JSON objects. Throws if the record is of a later version.
std::vector<json::value> ParseRecord(std::string_view record);

}  // namespace cordon
