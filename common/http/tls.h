#pragma once

#include <string>

#include <openssl/types.h>

#include "common/base/owned.h"

namespace cordon {

void FreeTls(SSL* session);
void FreeTlsContext(SSL_CTX* context);

using TlsSession = Owned<SSL, FreeTls>;
using TlsContext = Owned<SSL_CTX, FreeTlsContext>;

// The protocols in ALPN's wire format, the preferred one first.
inline constexpr std::string_view kBothHttpVersions = "\x02h2\x08http/1.1";

// Makes sessions that fail their handshake unless the server proves its name.
class TlsClient {
 public:
  // With no certificates, the host's store is trusted.
  explicit TlsClient(std::string trusted_pem) : trusted_pem_(std::move(trusted_pem)) {}

  TlsSession NewSession(const std::string& host, bool offers_http2 = false);

 private:
  std::string trusted_pem_;
  TlsContext context_;  // Made on first use: reading a trust store costs more than the rest of start-up.
};

// Why the last call on `session` failed.
std::string TlsFailure(const SSL* session);

}  // namespace cordon
