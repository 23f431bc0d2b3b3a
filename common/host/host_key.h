#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <openssl/types.h>

#include "common/sys/files.h"

namespace cordon {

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

}  // namespace cordon
