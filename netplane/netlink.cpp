#include "netplane/netlink.h"

#include <sys/socket.h>

#include <array>
#include <cstdint>

#include "common/base/error.h"

namespace cordon::netplane {
namespace {

const nlattr* FindBetween(const void* start, const void* end, uint16_t type) {
  for (const auto* attribute = static_cast<const nlattr*>(start);
       mnl_attr_ok(attribute, static_cast<int>(static_cast<const char*>(end) -
                                               reinterpret_cast<const char*>(attribute)));
       attribute = mnl_attr_next(attribute)) {
    if (mnl_attr_get_type(attribute) == type) return attribute;
  }
  return nullptr;
}

}  // namespace

Netlink::Netlink(int family)
    : Netlink(Fd(Check(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, family), "open a netlink socket"))) {}

Netlink::Netlink(Fd socket) : socket_(mnl_socket_fdopen(*socket)) {
  if (socket_) socket.Release();
  Check(socket_ ? mnl_socket_bind(socket_.get(), 0, MNL_SOCKET_AUTOPID) : -1, "open a netlink socket");
  const int room = 256 << 20;  // A limit, not an allocation. A transaction must fit in one write.
  setsockopt(mnl_socket_get_fd(socket_.get()), SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room);
}

int Netlink::TryExchange(std::span<const char> messages,
                         const std::function<void(const nlmsghdr&)>& on_reply) {
  Check(mnl_socket_sendto(socket_.get(), messages.data(), messages.size()), "write to netlink");

  // The kernel answers within the send, and makes each part of a dump within the read before it. So reading
  // until the socket is empty gets the whole answer, and leaves nothing for the next exchange to trip on.
  int first_error = 0;
  alignas(nlmsghdr) std::array<char, 32768> buffer{};
  while (true) {
    const ssize_t size = recv(mnl_socket_get_fd(socket_.get()), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return first_error;
    int left = static_cast<int>(Check(size, "read from netlink"));
    for (const auto* reply = reinterpret_cast<const nlmsghdr*>(buffer.data()); mnl_nlmsg_ok(reply, left);
         reply = mnl_nlmsg_next(reply, &left)) {
      if (reply->nlmsg_type == NLMSG_ERROR || reply->nlmsg_type == NLMSG_DONE) {
        if (first_error == 0) first_error = -*static_cast<const int*>(mnl_nlmsg_get_payload(reply));
      } else if (on_reply) {
        on_reply(*reply);
      }
    }
  }
}

void Netlink::Exchange(const nlmsghdr* message, std::string_view step,
                       const std::function<void(const nlmsghdr&)>& on_reply) {
  const int error = TryExchange({reinterpret_cast<const char*>(message), message->nlmsg_len}, on_reply);
  if (error != 0) Fail(Code::kSystemError, "{}: {}", step, std::strerror(error));
}

const nlattr* FindAttribute(const nlmsghdr& message, size_t header_size, uint16_t type) {
  return FindBetween(mnl_nlmsg_get_payload_offset(&message, header_size),
                     mnl_nlmsg_get_payload_tail(&message), type);
}

const nlattr* FindNested(const nlattr* nest, uint16_t type) {
  return nest ? FindBetween(mnl_attr_get_payload(nest), mnl_attr_next(nest), type) : nullptr;
}

}  // namespace cordon::netplane
