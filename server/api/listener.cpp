#include "server/api/listener.h"

#include <netdb.h>
#include <sys/socket.h>

#include <openssl/ssl.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/net/address.h"

namespace cordon::server {
namespace {

TlsContext ServersContext(const std::string& certificate, const std::string& private_key) {
  TlsContext context(SSL_CTX_new(TLS_server_method()));
  if (!context || SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(context.get(), private_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1)
    Fail("{} and {} are not a certificate and its key, in PEM and readable by you", certificate, private_key);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  return context;
}

}  // namespace

Listener::Listener(const std::string& address, const std::string& certificate,
                   const std::string& private_key) {
  if (certificate.empty() != private_key.empty()) Fail("--tls-cert and --tls-key go together");
  if (!certificate.empty()) tls_ = ServersContext(certificate, private_key);
  const size_t colon = address.rfind(':');
  host_ = colon == std::string::npos || colon == 0
              ? "127.0.0.1"
              : Replaced(address.substr(0, colon), "localhost", "127.0.0.1");
  const std::string port = address.substr(colon + 1);
  const std::string bare = Replaced(Replaced(host_, "[", ""), "]", "");
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (port != "0") ParsePort(port);
  if (getaddrinfo(bare.c_str(), port.c_str(), &hints, &found) != 0)
    Fail("\"{}\" is no place to listen; give ADDRESS:PORT, such as 127.0.0.1:4980", address);
  const Owned<addrinfo, freeaddrinfo> place(found);
  if (!tls_ && !Address::Parse(bare)->ToString().starts_with("127.") && bare != "::1") {
    Fail(
        "keys and tokens would cross the network as they are; give --tls-cert and --tls-key, or listen on "
        "loopback");
  }

  socket_ =
      Fd(Check(socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  const int on = 1;
  setsockopt(*socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(*socket_, place->ai_addr, place->ai_addrlen) < 0 || listen(*socket_, SOMAXCONN) < 0) {
    Fail(Code::kPortInUse, "cannot listen on {} ({}); choose another with --listen", address,
         std::strerror(errno));
  }
  sockaddr_in6 bound{};  // The port is in the same place for both families.
  socklen_t size = sizeof bound;
  Check(getsockname(*socket_, reinterpret_cast<sockaddr*>(&bound), &size), "listen");
  port_ = ntohs(bound.sin6_port);
}

std::string Listener::Authority(const std::string& host) const {
  return port_ == (has_tls() ? 443 : 80) ? host : fmt::format("{}:{}", host, port_);
}

TlsSession Listener::NewSession() const {
  TlsSession session(SSL_new(tls_.get()));
  if (!session) Fail(Code::kInternal, "cannot set up TLS");
  SSL_set_accept_state(session.get());
  return session;
}

}  // namespace cordon::server
