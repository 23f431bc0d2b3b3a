#include "common/llm/sigv4.h"

#include <array>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::llm::sigv4 {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* BytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Digest Hmac(std::string_view key, std::string_view text) {
  Digest digest{};
  if (!HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), BytesOf(text), text.size(), digest.data(),
            nullptr))
    Fail(Code::kInternal, "OpenSSL cannot compute an HMAC");
  return digest;
}

std::string HashOf(std::string_view text) {
  Digest digest{};
  SHA256(BytesOf(text), text.size(), digest.data());
  return Hex(digest);
}

}  // namespace

std::string DeriveKey(std::string_view secret_access_key, std::string_view scope) {
  std::string key = fmt::format("AWS4{}", secret_access_key);
  for (const std::string_view part : Split(scope, '/')) {
    const Digest next = Hmac(key, part);
    key.assign(next.begin(), next.end());
  }
  return key;
}

std::string Timestamp(int64_t milliseconds_since_epoch) {
  return Replaced(Replaced(FormatTime(milliseconds_since_epoch), "-", ""), ":", "");
}

std::string Authorization(std::string_view key, std::string_view credential, const Message& message) {
  std::string lines;
  std::vector<std::string> names;
  for (const auto& [name, value] : message.headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names.push_back(name);
  }
  // Every service but S3 encodes the path a second time.
  const std::string request =
      fmt::format("{}\n{}\n\n{}\n{}\n{}", message.method, PercentEncoded(message.path, "-._~/"), lines,
                  Join(names, ";"), HashOf(message.body));
  const std::string signed_text =
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", message.headers.at("x-amz-date"),
                  credential.substr(credential.find('/') + 1), HashOf(request));
  return fmt::format("AWS4-HMAC-SHA256 Credential={}, SignedHeaders={}, Signature={}", credential,
                     Join(names, ";"), Hex(Hmac(key, signed_text)));
}

}  // namespace cordon::llm::sigv4
