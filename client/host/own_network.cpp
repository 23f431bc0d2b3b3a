#include "client/host/own_network.h"

#include <linux/rtnetlink.h>
#include <netdb.h>
#include <resolv.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace cordon::client {
namespace {

// Asks the kernel's routing table whether the address is this host's. If the query fails, assume that it is.
bool IsLocalAddress(const Address& address) {
  struct {
    nlmsghdr header;
    rtmsg route;
    rtattr attribute;
    std::array<uint8_t, 16> destination;
  } query{};
  const uint8_t size = address.AsIpv4() ? 4 : 16;
  query.header = {static_cast<uint32_t>(sizeof query) - 16 + size, RTM_GETROUTE, NLM_F_REQUEST};
  query.route = {static_cast<uint8_t>(size == 4 ? AF_INET : AF_INET6), static_cast<uint8_t>(8 * size)};
  query.attribute = {static_cast<uint16_t>(RTA_LENGTH(size)), RTA_DST};
  std::copy(address.bytes.end() - size, address.bytes.end(), query.destination.begin());

  const Fd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (send(*kernel, &query, query.header.nlmsg_len, 0) < 0 ||
      recv(*kernel, &query, sizeof query, MSG_DONTWAIT) < 0)
    return true;
  return query.header.nlmsg_type == RTM_NEWROUTE && query.route.rtm_type != RTN_UNICAST;
}

}  // namespace

std::vector<HostAddress> AddressesOf(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const Owned<addrinfo, freeaddrinfo> all(first);
  std::vector<HostAddress> addresses;
  for (const addrinfo* found = first; found; found = found->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    const std::string_view scoped = text.data();
    if (const auto address = Address::Parse(scoped.substr(0, scoped.find('%'))))
      addresses.push_back({address->ToString(), IsLocalAddress(address->Unwrapped())});
  }
  return addresses;
}

std::string QueryNameServer(const std::string& name, uint16_t type) {
  struct __res_state resolver{};
  if (res_ninit(&resolver) < 0) return {};
  const OnExit close([&] { res_nclose(&resolver); });
  std::array<uint8_t, NS_PACKETSZ> query{};
  const int query_size = res_nmkquery(&resolver, ns_o_query, name.c_str(), ns_c_in, type, nullptr, 0, nullptr,
                                      query.data(), query.size());
  if (query_size < 0) return {};
  std::string reply(NS_MAXMSG, '\0');
  reply.resize(std::clamp(
      res_nsend(&resolver, query.data(), query_size, reinterpret_cast<uint8_t*>(reply.data()), NS_MAXMSG), 0,
      NS_MAXMSG));
  return reply;
}

Fd MakeTcpSocket(bool ipv6) {
  return Fd(Check(socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                  "make a socket"));
}

Task<std::vector<HostAddress>> OwnNetwork::LookUp(std::string host) {
  co_return addresses_[host] = AddressesOf(host);
}

Task<Fd> OwnNetwork::OpenSocket(bool ipv6) { co_return MakeTcpSocket(ipv6); }

}  // namespace cordon::client
