#pragma once

#include <string>
#include <string_view>

#include "common/sys/files.h"

namespace cordon::server {

// The bytes themselves.
std::string Sha256(std::string_view bytes);
std::string HexOf(std::string_view bytes);

// Derives every token from one secret, so that none is stored.
class Signer {
 public:
  // Makes the secret if the file is not there.
  explicit Signer(const fs::path& file);

  // 32 hex digits.
  std::string TokenFor(std::string_view purpose, std::string_view id) const;

 private:
  std::string secret_;
};

}  // namespace cordon::server
