#include "gateway/egress/authority.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/sys/process.h"
#include "gateway/core/limits.h"
#include "gateway/egress/name_constraints.h"

namespace cordon::gateway {
namespace {

constexpr long kDay = 86'400;

int ChooseHttpVersion(SSL* /*session*/, const uint8_t** chosen, uint8_t* size, const uint8_t* offered,
                      unsigned offered_size, void* /*data*/) {
  const int outcome = SSL_select_next_proto(const_cast<uint8_t**>(chosen), size,
                                            reinterpret_cast<const uint8_t*>(kBothHttpVersions.data()),
                                            kBothHttpVersions.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

EVP_PKEY* NewKey() { return EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"); }

std::string PemText(const std::function<void(BIO*)>& write) {
  const Owned<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
  write(text.get());
  std::string pem(BIO_ctrl_pending(text.get()), '\0');
  BIO_read(text.get(), pem.data(), static_cast<int>(pem.size()));
  return pem;
}

}  // namespace

CertificateAuthority::CertificateAuthority(const std::vector<std::string>& host_patterns) : key_(NewKey()) {
  if (!key_) Fail(Code::kInternal, "cannot make the run's certificate authority");
  certificate_ = Issue(key_.get(), "Cordon CA for one run",
                       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign,cRLSign"},
                        {NID_subject_key_identifier, "hash"},
                        {NID_name_constraints, NameConstraints(host_patterns)}});
  certificate_pem_ = PemText([this](BIO* text) { PEM_write_bio_X509(text, certificate_.get()); });
}

CertificateAuthority CertificateAuthority::MakeInChild(const std::vector<std::string>& host_patterns) {
  Pipe pipe = MakePipe();
  const Process child = Process::Fork(0, [&] {
    const CertificateAuthority made(host_patterns);
    WriteAll(*pipe.write, made.certificate_pem_ + '\0' + made.KeyPem(), "the authority");
  });
  pipe.write = {};
  const std::string both = ReadAll(*pipe.read, "the authority");
  if (both.empty()) Fail(Code::kInternal, "cannot make the run's certificate authority");
  return {both.substr(0, both.find('\0')), both.substr(both.find('\0') + 1)};
}

std::string CertificateAuthority::KeyPem() const {
  if (!key_) return key_pem_;
  return PemText([this](BIO* text) {
    PEM_write_bio_PrivateKey(text, key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

void CertificateAuthority::PrepareToServe() {
  if (!key_) {
    const std::string both = certificate_pem_ + key_pem_;
    const Owned<BIO, BIO_free> text(BIO_new_mem_buf(both.data(), static_cast<int>(both.size())));
    certificate_.reset(PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr));
    key_.reset(PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, std::string().data()));
  }
  servers_key_.reset(NewKey());
  context_.reset(SSL_CTX_new(TLS_server_method()));
  if (!key_ || !certificate_ || !servers_key_ || !context_) Fail(Code::kInternal, "cannot set up TLS");
  SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION);
  SSL_CTX_set_session_cache_mode(context_.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context_.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_alpn_select_cb(context_.get(), ChooseHttpVersion, nullptr);
}

CertificateAuthority::Certificate CertificateAuthority::Issue(
    EVP_PKEY* key, const char* title, const std::map<int, std::string>& extensions) const {
  Certificate made(X509_new());
  X509* const issuer = certificate_ ? certificate_.get() : made.get();
  X509_set_version(made.get(), X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(made.get()), std::stoull("1" + RandomHex(7), nullptr, 16));
  X509_gmtime_adj(X509_getm_notBefore(made.get()), -kDay);
  X509_gmtime_adj(X509_getm_notAfter(made.get()), 366 * kDay);  // Longer than a run can be.
  X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                             reinterpret_cast<const uint8_t*>(title), -1, -1, 0);
  X509_set_issuer_name(made.get(), X509_get_subject_name(issuer));
  X509_set_pubkey(made.get(), key);

  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, made.get(), nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (!extension || X509_add_ext(made.get(), extension.get(), -1) != 1)
      Fail(Code::kInternal, "cannot put {} in a certificate", value);
  }
  if (X509_sign(made.get(), key_.get(), EVP_sha256()) == 0)
    Fail(Code::kInternal, "cannot sign a certificate");
  return made;
}

TlsSession CertificateAuthority::NewServerSession(const std::string& host) {
  if (!context_) PrepareToServe();
  if (issued_.size() > limits::kCertificates) issued_.clear();
  Certificate& certificate = issued_[host];
  if (!certificate) {
    certificate = Issue(servers_key_.get(), "Cordon gateway",
                        {{NID_subject_alt_name, (Address::Parse(host) ? "IP:" : "DNS:") + host},
                         {NID_basic_constraints, "critical,CA:FALSE"},
                         {NID_key_usage, "critical,digitalSignature"},
                         {NID_ext_key_usage, "serverAuth"},
                         {NID_authority_key_identifier, "keyid"}});
  }
  TlsSession session(SSL_new(context_.get()));
  if (!session || SSL_use_certificate(session.get(), certificate.get()) != 1 ||
      SSL_use_PrivateKey(session.get(), servers_key_.get()) != 1)
    Fail(Code::kInternal, "cannot set up TLS");
  SSL_set_accept_state(session.get());
  return session;
}

}  // namespace cordon::gateway
