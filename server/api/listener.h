#pragma once

#include "common/http/stream.h"

namespace cordon::server {

struct ListeningSocket {
  // `place` is ADDRESS:PORT, or only a port of loopback.
  ListeningSocket(const std::string& place, std::string_view flag);

  bool IsOnEveryAddress() const { return address == "0.0.0.0" || address == "::"; }

  Fd fd;
  std::string host;     // As in a URL.
  std::string address;  // Without brackets.
  uint16_t port = 0;
};

// The socket for tenants, and its side of TLS.
class Listener {
 public:
  // Throws for an address other than loopback, unless there is a certificate.
  Listener(const std::string& place, const std::string& certificate, const std::string& private_key);

  int fd() const { return *socket_.fd; }
  bool has_tls() const { return tls_ != nullptr; }
  // With the port, unless that is the scheme's own.
  std::string Authority(const std::string& host) const;
  std::string Url(const std::string& domain) const {
    return (has_tls() ? "https://" : "http://") +
           Authority(socket_.IsOnEveryAddress() ? domain : socket_.host);
  }
  TlsSession NewSession() const;

 private:
  ListeningSocket socket_;
  TlsContext tls_;
};

}  // namespace cordon::server
