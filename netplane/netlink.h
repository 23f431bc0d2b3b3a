#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include <libmnl/libmnl.h>

#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::netplane {

// A netlink socket, which stays with the network namespace that it was opened in.
class Netlink {
 public:
  explicit Netlink(int family);
  explicit Netlink(Fd socket);

  // Sends messages and reads what they bring. Returns the first errno that the kernel reports, or 0.
  int TryExchange(std::span<const char> messages, const std::function<void(const nlmsghdr&)>& on_reply = {});
  // The same, throwing "<step>: <cause>".
  void Exchange(const nlmsghdr* message, std::string_view step,
                const std::function<void(const nlmsghdr&)>& on_reply = {});

 private:
  Owned<mnl_socket, mnl_socket_close> socket_;
};

// The attribute that follows a message's fixed header, or null.
const nlattr* FindAttribute(const nlmsghdr& message, size_t header_size, uint16_t type);
// The same within an attribute, which may be null.
const nlattr* FindNested(const nlattr* nest, uint16_t type);

}  // namespace cordon::netplane
