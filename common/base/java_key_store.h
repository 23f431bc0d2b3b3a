#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cordon {

inline constexpr std::string_view kCertificateStart = "-----BEGIN CERTIFICATE-----";

// Java reads no PEM. This is its own JKS format, whose closing digest it checks only if given a password.
class JavaKeyStore {
 public:
  static constexpr size_t kDigestSize = 20;

  // The entries for these certificates, to follow the earlier ones, and the digest.
  std::string Add(std::string_view pem);
  // What goes before the entries. Its size never changes.
  std::string Header() const;

 private:
  uint32_t count_ = 0;
};

}  // namespace cordon
