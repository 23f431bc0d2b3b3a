#include "client/host/sha256.h"

#include <array>

#include <openssl/evp.h>

#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::client {

std::string Sha256(const Extent& extent) {
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  EVP_DigestInit(context.get(), EVP_sha256());
  ReadExtent(extent,
             [&](std::string_view piece) { EVP_DigestUpdate(context.get(), piece.data(), piece.size()); });
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return Hex(digest);
}

}  // namespace cordon::client
