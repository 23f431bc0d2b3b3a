#pragma once

#include "common/http/stream.h"

namespace cordon::server {

// The server's socket, and its side of TLS.
class Listener {
 public:
  // Throws for an address other than loopback, unless there is a certificate.
  Listener(const std::string& address, const std::string& certificate, const std::string& private_key);

  int fd() const { return *socket_; }
  bool has_tls() const { return tls_ != nullptr; }
  // With the port, unless that is the scheme's own.
  std::string Authority(const std::string& host) const;
  std::string Url() const { return (has_tls() ? "https://" : "http://") + Authority(host_); }
  TlsSession NewSession() const;

 private:
  Fd socket_;
  std::string host_;
  uint16_t port_ = 0;
  TlsContext tls_;
};

}  // namespace cordon::server
