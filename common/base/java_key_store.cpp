#include "common/base/java_key_store.h"

#include "common/base/text.h"

namespace cordon {
namespace {

std::string BigEndian(uint64_t number, int size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> (8 * size));
  return bytes;
}

std::string LengthPrefixed(std::string_view bytes, int size) {
  return BigEndian(bytes.size(), size).append(bytes);
}

}  // namespace

std::string JavaKeyStore::Add(std::string_view pem) {
  constexpr int kTrustedCertificate = 2;
  std::string entries;
  for (size_t at = 0; (at = pem.find(kCertificateStart, at)) != std::string_view::npos; ++count_) {
    at += kCertificateStart.size();
    std::string text(pem.substr(at, pem.find('-', at) - at));
    std::erase_if(text, [](char byte) { return byte <= ' '; });
    entries += BigEndian(kTrustedCertificate, 4) + LengthPrefixed(std::to_string(count_), 2) +
               BigEndian(0, 8) + LengthPrefixed("X.509", 2) + LengthPrefixed(FromBase64(text), 4);
  }
  return entries.append(kDigestSize, '\0');
}

std::string JavaKeyStore::Header() const { return BigEndian(0xfeedfeed'00000002, 8) + BigEndian(count_, 4); }

}  // namespace cordon
