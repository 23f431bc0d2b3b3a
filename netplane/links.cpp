#include "netplane/links.h"

#include <arpa/inet.h>
#include <linux/if.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <sched.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/sys/files.h"

namespace cordon::netplane {
namespace {

constexpr uint16_t kCreate = NLM_F_CREATE | NLM_F_EXCL;

// One rtnetlink message with its fixed header.
class Request : Immovable {
 public:
  template <class Header>
  Request(uint16_t type, uint16_t flags, const Header& header) {
    message_->nlmsg_type = type;
    message_->nlmsg_flags = NLM_F_REQUEST | flags;
    Append(header);
  }

  template <class Header>
  void Append(const Header& header) {
    std::memcpy(mnl_nlmsg_put_extra_header(message_, sizeof header), &header, sizeof header);
  }
  template <class Value>
  void Put(uint16_t type, const Value& value) {
    mnl_attr_put(message_, type, sizeof value, &value);
  }
  void Put(uint16_t type, const std::string& text) { mnl_attr_put_strz(message_, type, text.c_str()); }
  void Nest(uint16_t type, const std::function<void()>& fill) {
    nlattr* nest = mnl_attr_nest_start(message_, type);
    fill();
    mnl_attr_nest_end(message_, nest);
  }

  const nlmsghdr* get() const { return message_; }
  std::span<const char> bytes() const { return {buffer_.data(), message_->nlmsg_len}; }

 private:
  alignas(nlmsghdr) std::array<char, 1024> buffer_{};
  nlmsghdr* message_ = mnl_nlmsg_put_header(buffer_.data());
};

template <class Header>
const Header& HeaderOf(const nlmsghdr& message) {
  return *static_cast<const Header*>(mnl_nlmsg_get_payload(&message));
}

ifinfomsg LinkHeader(unsigned index) { return {.ifi_index = static_cast<int>(index)}; }

}  // namespace

void Links::AddVeth(const std::string& name, const std::string& peer_name, int peer_namespace,
                    Subnet subnet) {
  Request request(RTM_NEWLINK, kCreate, ifinfomsg{});
  const auto put_end = [&](const std::string& end, Ipv4 address) {
    request.Put(IFLA_IFNAME, end);
    request.Put(IFLA_ADDRESS, MacFor(address));
    request.Put(IFLA_NUM_TX_QUEUES, uint32_t{1});
    request.Put(IFLA_NUM_RX_QUEUES, uint32_t{1});
  };
  put_end(name, subnet.Gateway());
  request.Nest(IFLA_LINKINFO, [&] {
    request.Put(IFLA_INFO_KIND, std::string("veth"));
    request.Nest(IFLA_INFO_DATA, [&] {
      request.Nest(VETH_INFO_PEER, [&] {
        request.Append(ifinfomsg{});
        put_end(peer_name, subnet.Sandbox());
        request.Put(IFLA_NET_NS_FD, peer_namespace);
      });
    });
  });
  netlink_.Exchange(request.get(), "create the veth " + name);
}

void Links::Delete(const std::string& name) {
  Request request(RTM_DELLINK, 0, ifinfomsg{});
  request.Put(IFLA_IFNAME, name);
  const int error = netlink_.TryExchange(request.bytes());
  if (error != 0 && error != ENODEV)
    Fail(Code::kSystemError, "delete the link {}: {}", name, std::strerror(error));
}

unsigned Links::IndexOf(const std::string& name) {
  Request request(RTM_GETLINK, 0, ifinfomsg{});
  request.Put(IFLA_IFNAME, name);
  unsigned index = 0;
  netlink_.Exchange(request.get(), "find the link " + name,
                    [&](const nlmsghdr& link) { index = HeaderOf<ifinfomsg>(link).ifi_index; });
  return index;
}

std::vector<std::string> Links::Names() {
  std::vector<std::string> names;
  netlink_.Exchange(Request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}).get(), "list links",
                    [&](const nlmsghdr& link) {
                      if (const auto* name = FindAttribute(link, sizeof(ifinfomsg), IFLA_IFNAME)) {
                        names.emplace_back(mnl_attr_get_str(name));
                      }
                    });
  return names;
}

void Links::SkipIpv6Address(unsigned link) {
  Request request(RTM_SETLINK, 0, LinkHeader(link));
  request.Nest(IFLA_AF_SPEC, [&] {
    request.Nest(AF_INET6, [&] { request.Put(IFLA_INET6_ADDR_GEN_MODE, uint8_t{IN6_ADDR_GEN_MODE_NONE}); });
  });
  const int error = netlink_.TryExchange(request.bytes());
  if (error != 0 && error != EAFNOSUPPORT)
    Fail(Code::kSystemError, "turn off a link's IPv6 address: {}", std::strerror(error));
}

void Links::AddAddress(unsigned link, Ipv4 address) {
  Request request(RTM_NEWADDR, kCreate,
                  ifaddrmsg{.ifa_family = AF_INET,
                            .ifa_prefixlen = Subnet::kPrefix + 1,  // The upper half lies behind the gateway.
                            .ifa_index = link});
  request.Put(IFA_LOCAL, htonl(address));
  request.Put(IFA_ADDRESS, htonl(address));
  netlink_.Exchange(request.get(), "add the address " + FormatIpv4(address));
}

void Links::SetUp(unsigned link) {
  ifinfomsg header = LinkHeader(link);
  header.ifi_flags = header.ifi_change = IFF_UP;
  netlink_.Exchange(Request(RTM_SETLINK, 0, header).get(), "bring a link up");
}

void Links::AddDefaultRoute(unsigned link, Ipv4 gateway) {
  Request request(RTM_NEWROUTE, kCreate,
                  rtmsg{.rtm_family = AF_INET,
                        .rtm_table = RT_TABLE_MAIN,
                        .rtm_protocol = RTPROT_STATIC,
                        .rtm_type = RTN_UNICAST});
  request.Put(RTA_GATEWAY, htonl(gateway));
  request.Put(RTA_OIF, link);
  netlink_.Exchange(request.get(), "add a default route");
}

void Links::AddLocalRoute(unsigned link, const Ipv4Range& range) {
  AddToLocalTable(link, range, RTN_LOCAL, RT_SCOPE_HOST);
}

// The kernel consults the local table first, whatever rules are added later. Unlike a rule of our own, a
// route there goes away with its link.
void Links::AddPriorityRoute(unsigned link, Ipv4 address) {
  AddToLocalTable(link, {address, 32}, RTN_UNICAST, RT_SCOPE_LINK);
}

void Links::AddToLocalTable(unsigned link, const Ipv4Range& range, uint8_t type, uint8_t scope) {
  Request request(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
                  rtmsg{.rtm_family = AF_INET,
                        .rtm_dst_len = static_cast<uint8_t>(range.prefix),
                        .rtm_table = RT_TABLE_LOCAL,
                        .rtm_protocol = RTPROT_STATIC,
                        .rtm_scope = scope,
                        .rtm_type = type});
  request.Put(RTA_DST, htonl(range.first));
  request.Put(RTA_OIF, link);
  netlink_.Exchange(request.get(), "add a route for " + range.ToString());
}

void Links::AddNeighbour(unsigned link, Ipv4 address, const Mac& mac) {
  Request request(
      RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE,
      ndmsg{.ndm_family = AF_INET, .ndm_ifindex = static_cast<int>(link), .ndm_state = NUD_PERMANENT});
  request.Put(NDA_DST, htonl(address));
  request.Put(NDA_LLADDR, mac);
  netlink_.Exchange(request.get(), "add the neighbour " + FormatIpv4(address));
}

void Links::LimitRate(unsigned link, uint64_t bytes_per_second) {
  const auto bytes_in = [&](uint64_t milliseconds, uint64_t least) {
    return static_cast<uint32_t>(
        std::clamp<uint64_t>(bytes_per_second * milliseconds / 1000, least, 64 * kMiB));
  };
  tc_tbf_qopt bucket{.limit = bytes_in(100, 128 * kKiB)};  // The queue holds two of the largest segments.
  bucket.rate.linklayer = TC_LINKLAYER_ETHERNET;
  bucket.rate.rate = static_cast<uint32_t>(std::min<uint64_t>(bytes_per_second, UINT32_MAX));
  Request request(RTM_NEWQDISC, kCreate,
                  tcmsg{.tcm_ifindex = static_cast<int>(link), .tcm_parent = TC_H_ROOT});
  request.Put(TCA_KIND, std::string("tbf"));
  request.Nest(TCA_OPTIONS, [&] {
    request.Put(TCA_TBF_PARMS, bucket);
    request.Put(TCA_TBF_RATE64, bytes_per_second);
    request.Put(TCA_TBF_BURST, bytes_in(20, 4 * kKiB));
  });
  netlink_.Exchange(request.get(), "limit the bandwidth, which needs CONFIG_NET_SCH_TBF");
}

std::vector<HostRoute> Links::Routes() {
  std::vector<HostRoute> routes;
  const Request request(RTM_GETROUTE, NLM_F_DUMP, rtmsg{.rtm_family = AF_INET});
  netlink_.Exchange(request.get(), "list routes", [&](const nlmsghdr& route) {
    const auto number = [&](uint16_t type) {
      const auto* attribute = FindAttribute(route, sizeof(rtmsg), type);
      return attribute ? mnl_attr_get_u32(attribute) : 0;
    };
    const auto& header = HeaderOf<rtmsg>(route);
    if (header.rtm_type == RTN_THROW) return;
    routes.push_back({{ntohl(number(RTA_DST)), header.rtm_dst_len},
                      header.rtm_type == RTN_LOCAL || header.rtm_type == RTN_BROADCAST,
                      number(RTA_OIF)});
  });
  return routes;
}

}  // namespace cordon::netplane
