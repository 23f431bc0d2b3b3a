#include "server/base/signer.h"

#include <array>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::server {
namespace {

const unsigned char* BytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

std::string Sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(BytesOf(bytes), bytes.size(), digest.data());
  return {digest.begin(), digest.end()};
}

std::string HexOf(std::string_view bytes) { return Hex({BytesOf(bytes), bytes.size()}); }

Signer::Signer(const fs::path& file) {
  constexpr size_t kBytes = 32;
  if (!fs::exists(file)) StoreFile(file, RandomHex(kBytes));
  secret_ = ReadFile(file);
  if (secret_.size() != 2 * kBytes)
    Fail(Code::kDamaged, "{} is damaged; remove it, which voids all tokens", file.native());
}

std::string Signer::TokenFor(std::string_view purpose, std::string_view id) const {
  const std::string text = fmt::format("{} {}", purpose, id);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()), BytesOf(text), text.size(),
            digest.data(), nullptr))
    Fail(Code::kInternal, "cannot sign a token");
  return Hex(std::span(digest).first(16));
}

}  // namespace cordon::server
