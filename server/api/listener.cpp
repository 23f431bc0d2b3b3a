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

ListeningSocket::ListeningSocket(const std::string& place, std::string_view flag) {
  const size_t colon = place.rfind(':');
  host = colon == std::string::npos || colon == 0
             ? "127.0.0.1"
             : Replaced(place.substr(0, colon), "localhost", "127.0.0.1");
  address = Replaced(Replaced(host, "[", ""), "]", "");
  const std::string service = place.substr(colon + 1);
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (service != "0" && !service.contains('.')) ParsePort(service);
  if (getaddrinfo(address.c_str(), service.c_str(), &hints, &first) != 0)
    Fail("\"{}\" is no place to listen; give ADDRESS:PORT, such as 127.0.0.1:4980", place);
  const Owned<addrinfo, freeaddrinfo> found(first);

  fd = Fd(Check(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  const int on = 1;
  setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(*fd, found->ai_addr, found->ai_addrlen) < 0 || listen(*fd, SOMAXCONN) < 0) {
    Fail(Code::kPortInUse, "cannot listen on {} ({}); choose another with {}", place, std::strerror(errno),
         flag);
  }
  sockaddr_in6 bound{};  // The port is in the same place for both families.
  socklen_t size = sizeof bound;
  Check(getsockname(*fd, reinterpret_cast<sockaddr*>(&bound), &size), "listen");
  port = ntohs(bound.sin6_port);
}

Listener::Listener(const std::string& place, const std::string& certificate, const std::string& private_key)
    : socket_(place, "--listen") {
  if (certificate.empty() != private_key.empty()) Fail("--tls-cert and --tls-key go together");
  if (!certificate.empty()) tls_ = ServersContext(certificate, private_key);
  if (!tls_ && !Address::Parse(socket_.address)->ToString().starts_with("127.") && socket_.address != "::1") {
    Fail(
        "keys and tokens would cross the network as they are; give --tls-cert and --tls-key, or listen on "
        "loopback");
  }
}

std::string Listener::Authority(const std::string& host) const {
  return socket_.port == (has_tls() ? 443 : 80) ? host : fmt::format("{}:{}", host, socket_.port);
}

TlsSession Listener::NewSession() const {
  TlsSession session(SSL_new(tls_.get()));
  if (!session) Fail(Code::kInternal, "cannot set up TLS");
  SSL_set_accept_state(session.get());
  return session;
}

}  // namespace cordon::server
