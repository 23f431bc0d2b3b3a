#include "common/host/host_key.h"

#include <openssl/evp.h>
#include <openssl/pem.h>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/stored/record.h"

namespace cordon {
namespace {

const unsigned char* BytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string SignedText(std::string_view hash) { return fmt::format("cordon record {}", hash); }

std::string Drain(BIO* memory) {
  std::string text(BIO_ctrl_pending(memory), '\0');
  BIO_read(memory, text.data(), static_cast<int>(text.size()));
  return text;
}

}  // namespace

HostKey HostKey::Load(const fs::path& file) {
  if (!fs::exists(file)) {
    const Owned<EVP_PKEY, EVP_PKEY_free> made(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
    const Owned<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
    if (!made || PEM_write_bio_PrivateKey(text.get(), made.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1)
      Fail(Code::kInternal, "cannot make the host's key");
    ReplaceFile(file, Drain(text.get()));
    fsync(*Open(file, O_RDONLY));
  }
  const Owned<BIO, BIO_free> text(BIO_new_file(file.c_str(), "re"));
  HostKey loaded;
  loaded.key_.reset(text ? PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, nullptr) : nullptr,
                    EVP_PKEY_free);
  if (!loaded.key_) Fail("{} holds no key; restore it, or remove it to have a new one made", file.native());
  return loaded;
}

HostKey HostKey::FromPublicPem(std::string_view pem) {
  const Owned<BIO, BIO_free> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  HostKey loaded;
  loaded.key_.reset(PEM_read_bio_PUBKEY(text.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  if (!loaded.key_ || EVP_PKEY_is_a(loaded.key_.get(), "ED25519") != 1)
    Fail("that is not an Ed25519 public key; `cordon audit key` prints a host's");
  return loaded;
}

std::string HostKey::PublicPem() const {
  const Owned<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
  PEM_write_bio_PUBKEY(text.get(), key_.get());
  return Drain(text.get());
}

std::string HostKey::Sign(std::string_view hash) const {
  const std::string text = SignedText(hash);
  std::string signature(64, '\0');
  size_t size = signature.size();
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> signer(EVP_MD_CTX_new());
  if (EVP_DigestSignInit(signer.get(), nullptr, nullptr, nullptr, key_.get()) != 1 ||
      EVP_DigestSign(signer.get(), reinterpret_cast<unsigned char*>(signature.data()), &size, BytesOf(text),
                     text.size()) != 1) {
    Fail(Code::kInternal, "cannot sign with the host's key");
  }
  return Base64(signature);
}

bool HostKey::HasSigned(std::string_view hash, std::string_view signature) const {
  const std::string text = SignedText(hash);
  const std::string bytes = FromBase64(signature);
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> checker(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit(checker.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
         EVP_DigestVerify(checker.get(), BytesOf(bytes), bytes.size(), BytesOf(text), text.size()) == 1;
}

RecordVerdict VerifyRecord(std::string_view record, const HostKey& key) {
  using State = RecordVerdict::State;
  const std::string run(TextOf(Field(ParseJson(record.substr(0, record.find('\n'))), "id")));
  Chain chain;
  for (bool crashed = false; !record.empty();) {
    const Chain before = chain;
    const size_t end = record.find('\n');
    if (end == std::string_view::npos) break;
    if (!chain.Follow(record.substr(0, end))) return {State::kTampered, chain.length, run};
    const json::value line = ParseJson(record.substr(0, end));
    record.remove_prefix(end + 1);
    if (TextOf(Field(line, "kind")) == "seal") {
      if (!record.empty() || !key.HasSigned(before.hash, TextOf(Field(line, "signature"))))
        return {State::kTampered, before.length, run};
      return {crashed ? State::kCrashed : State::kSealed, chain.length, run};
    }
    crashed = TextOf(Field(line, "kind")) == "crash";
  }
  return {State::kUnsealed, chain.length, run};
}

}  // namespace cordon
