#include "netplane/conntrack.h"

#include <arpa/inet.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#include <array>
#include <vector>

#include "common/base/error.h"
#include "netplane/netlink.h"

namespace cordon::netplane {
namespace {

struct alignas(nlmsghdr) ConntrackRequest {
  ConntrackRequest(uint16_t type, uint16_t flags) {
    mnl_nlmsg_put_header(bytes.data());
    header()->nlmsg_type = static_cast<uint16_t>((NFNL_SUBSYS_CTNETLINK << 8) | type);
    header()->nlmsg_flags = NLM_F_REQUEST | flags;
    static_cast<nfgenmsg*>(mnl_nlmsg_put_extra_header(header(), sizeof(nfgenmsg)))->nfgen_family = AF_INET;
  }

  nlmsghdr* header() { return reinterpret_cast<nlmsghdr*>(bytes.data()); }

  std::array<char, 256> bytes{};
};

}  // namespace

void ForgetConnectionsFrom(Ipv4 address) {
  Netlink netfilter(NETLINK_NETFILTER);
  std::vector<ConntrackRequest> deletions;
  netfilter.Exchange(
      ConntrackRequest(IPCTNL_MSG_CT_GET, NLM_F_DUMP).header(),
      "list connections, which needs CONFIG_NF_CT_NETLINK", [&](const nlmsghdr& connection) {
        const nlattr* tuple = FindAttribute(connection, sizeof(nfgenmsg), CTA_TUPLE_ORIG);
        const nlattr* source = FindNested(FindNested(tuple, CTA_TUPLE_IP), CTA_IP_V4_SRC);
        if (!source || mnl_attr_get_u32(source) != htonl(address)) return;
        nlmsghdr* deletion = deletions.emplace_back(IPCTNL_MSG_CT_DELETE, 0).header();
        for (const nlattr* key : {tuple, FindAttribute(connection, sizeof(nfgenmsg), CTA_ZONE)}) {
          if (key)
            mnl_attr_put(deletion, key->nla_type, mnl_attr_get_payload_len(key), mnl_attr_get_payload(key));
        }
      });
  for (ConntrackRequest& deletion : deletions) {
    const int error = netfilter.TryExchange({deletion.bytes.data(), deletion.header()->nlmsg_len});
    if (error != 0 && error != ENOENT)
      Fail(Code::kSystemError, "forget an earlier run's connection: {}", std::strerror(error));
  }
}

}  // namespace cordon::netplane
