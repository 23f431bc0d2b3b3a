#include "init/splice.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/base/units.h"

namespace cordon::init {
namespace {

// Dev servers take "localhost" for either family. A refusal on loopback is immediate.
Fd ConnectToLoopback(uint16_t port) {
  const sockaddr_in ipv4{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  for (const auto& [address, size] : {std::pair{reinterpret_cast<const sockaddr*>(&ipv4), sizeof ipv4},
                                      {reinterpret_cast<const sockaddr*>(&ipv6), sizeof ipv6}}) {
    Fd inside(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{.tv_sec = 1};  // For a server whose backlog is full.
    setsockopt(*inside, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(*inside, address, static_cast<socklen_t>(size)) == 0) return inside;
  }
  return {};
}

}  // namespace

Splicer::Splicer(Fd outside, uint16_t port)
    : sockets_{std::move(outside), ConnectToLoopback(port)}, failed_(!sockets_[1]) {}

std::array<pollfd, 2> Splicer::Awaited() const {
  std::array<pollfd, 2> awaited{};
  for (const size_t side : {0, 1}) {
    const bool reads = !ways_.at(side).ended && ways_.at(side).pending.empty();
    const auto events =
        static_cast<short>((reads ? POLLIN : 0) | (ways_.at(1 - side).pending.empty() ? 0 : POLLOUT));
    awaited.at(side) = {events == 0 ? -1 : *sockets_.at(side), events, 0};
  }
  return awaited;
}

void Splicer::Step() {
  for (const size_t side : {0, 1}) {
    auto& [pending, ended] = ways_.at(side);
    const int to = *sockets_.at(1 - side);
    ssize_t size = 0;
    if (!ended && pending.empty()) {
      pending.resize(64 * kKiB);
      size = recv(*sockets_.at(side), pending.data(), pending.size(), MSG_DONTWAIT);
      pending.resize(std::max<ssize_t>(size, 0));
      ended = size == 0;
      if (ended) shutdown(to, SHUT_WR);
    }
    if (!pending.empty()) {
      size = send(to, pending.data(), pending.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      pending.erase(0, std::max<ssize_t>(size, 0));
    }
    failed_ = failed_ || (size < 0 && errno != EAGAIN);
  }
}

}  // namespace cordon::init
