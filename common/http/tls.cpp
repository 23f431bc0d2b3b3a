#include "common/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "common/base/error.h"

namespace cordon {
namespace {

void Trust(SSL_CTX* context, std::string_view pem) {
  const Owned<BIO, BIO_free> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  while (const Owned<X509, X509_free> certificate{PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)}) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get());
  }
}

TlsContext ClientContext(std::string_view trusted_pem) {
  TlsContext context(SSL_CTX_new(TLS_client_method()));
  if (!context) Fail(Code::kInternal, "cannot set up TLS");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (trusted_pem.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else {
    Trust(context.get(), trusted_pem);
  }
  return context;
}

}  // namespace

void FreeTls(SSL* session) { SSL_free(session); }
void FreeTlsContext(SSL_CTX* context) { SSL_CTX_free(context); }

TlsSession TlsClient::NewSession(const std::string& host, bool offers_http2) {
  if (!context_) context_ = ClientContext(trusted_pem_);
  TlsSession session(SSL_new(context_.get()));
  if (!session) Fail(Code::kInternal, "cannot set up TLS");
  SSL_set_connect_state(session.get());
  if (offers_http2) {
    SSL_set_alpn_protos(session.get(), reinterpret_cast<const uint8_t*>(kBothHttpVersions.data()),
                        kBothHttpVersions.size());
  }
  SSL_set_hostflags(session.get(),
                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  const bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session.get()), host.c_str()) == 1;
  if (!is_address && (SSL_set1_host(session.get(), host.c_str()) != 1 ||
                      SSL_set_tlsext_host_name(session.get(), host.c_str()) != 1)) {
    Fail("{} cannot be a TLS server's name", host);
  }
  return session;
}

std::string TlsFailure(const SSL* session) {
  if (const long verdict = SSL_get_verify_result(session); verdict != X509_V_OK) {
    return fmt::format(
        "its certificate is not trusted ({}); if it has a private CA, name that in SSL_CERT_FILE",
        X509_verify_cert_error_string(verdict));
  }
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return fmt::format("TLS: {}", reason ? reason : std::strerror(errno));
}

}  // namespace cordon
