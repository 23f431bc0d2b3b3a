#pragma once

#include <map>
#include <vector>

#include <openssl/x509.h>

#include "common/http/tls.h"

namespace cordon::gateway {

// The run's own certificate authority, constrained to the hosts that are intercepted. Its key never leaves
// the gateway.
class CertificateAuthority {
 public:
  explicit CertificateAuthority(const std::vector<std::string>& host_patterns);
  // The same, made in a child process. OpenSSL takes milliseconds and megabytes to start, which a run that
  // never uses the authority need not spend.
  static CertificateAuthority MakeInChild(const std::vector<std::string>& host_patterns);

  const std::string& certificate_pem() const { return certificate_pem_; }
  // A server's side of a session, as `host`.
  TlsSession NewServerSession(const std::string& host);

 private:
  using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;
  using Certificate = Owned<X509, X509_free>;

  CertificateAuthority() = default;
  void PrepareToServe();
  Certificate Issue(EVP_PKEY* key, const char* title, const std::map<int, std::string>& extensions) const;

  std::string certificate_pem_;
  std::string key_pem_;  // From the child, until it is needed.
  PrivateKey key_;
  PrivateKey servers_key_;
  Certificate certificate_;
  TlsContext context_;
  std::map<std::string, Certificate> issued_;
};

}  // namespace cordon::gateway
