#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <openssl/types.h>

#include "common/base/json.h"
#include "common/sys/files.h"

namespace cordon {

// A run's record is lines of JSON. Each ends in the SHA-256 of the last line's hash and its own text up to
// there. The last is the seal, with the host's Ed25519 signature of the hash before it.

inline constexpr uint64_t kRecordVersion = 1;

// Where a record has got to.
class Chain {
 public:
  // The next line, with its newline.
  std::string Append(std::string_view kind, const json::object& fields);
  // Takes a line that was written before. Returns false if it is not the one that comes next.
  bool Follow(std::string_view line);

  const std::string& hash() const { return hash_; }
  uint64_t length() const { return length_; }

 private:
  std::string Extend(std::string_view body);

  std::string hash_;
  uint64_t length_ = 0;
};

// An Ed25519 key, private or public.
class HostKey {
 public:
  // Makes the file if there is none.
  static HostKey Load(const fs::path& file);
  static HostKey FromPublicPem(std::string_view pem);

  std::string PublicPem() const;
  std::string Sign(std::string_view hash) const;
  bool HasSigned(std::string_view hash, std::string_view signature) const;

 private:
  std::shared_ptr<EVP_PKEY> key_;
};

struct RecordVerdict {
  enum class State : uint8_t { kSealed, kCrashed, kUnsealed, kTampered };

  State state;
  uint64_t lines;  // That are sound.
  std::string run;
};

RecordVerdict VerifyRecord(std::string_view record, const HostKey& key);

// Those that are whole and are JSON objects. Throws if the record is of a later version.
std::vector<json::value> ParseRecord(std::string_view record);

}  // namespace cordon
