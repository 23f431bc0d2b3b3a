#pragma once

#include <map>
#include <vector>

#include <openssl/x509.h>

#include "common/http/tls.h"

namespace cordon::gateway {

// The run's own certificate authority, constrained to the hosts that are intercepted. Its key leaves the
// gateway only with the run's memory.
class CertificateAuthority {
 public:
  explicit CertificateAuthority(const std::vector<std::string>& host_patterns);
  // The same, made in a child process. OpenSSL takes milliseconds and megabytes to start, which a run that
  // never uses the authority need not spend.
  static CertificateAuthority MakeInChild(const std::vector<std::string>& host_patterns);

  // One that was made before.
  CertificateAuthority(std::string certificate_pem, std::string key_pem)
      : certificate_pem_(std::move(certificate_pem)), key_pem_(std::move(key_pem)) {}

  std::string KeyPem() const;
  const std::string& certificate_pem() const { return certificate_pem_; }
  // A server's side of a session, as `host`.
  TlsSession NewServerSession(const std::string& host);

 private:
  using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;
  using Certificate = Owned<X509, X509_free>;

  void PrepareToServe();
  Certificate Issue(EVP_PKEY* key, const char* title, const std::map<int, std::string>& extensions) const;

  std::string certificate_pem_;
  std::string key_pem_;  // If it was made elsewhere.
  PrivateKey key_;
  PrivateKey servers_key_;
  Certificate certificate_;
  TlsContext context_;
  std::map<std::string, Certificate> issued_;
};

}  // namespace cordon::gateway
