#include "gateway/core/dial_guard.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "common/policy/rule_engine.h"

namespace cordon::gateway {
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

RefusalCause UploadRefusal(uint64_t limit) {
  return {RefusalCode::kUploadLimit,
          fmt::format("the run has sent out its {}; raise the limit with --upload", FormatSize(limit))};
}

}  // namespace

void DialGuard::Check(const Origin& origin, const Address& address, Scope max_scope) {
  if (exhausted_) throw AddressRefused(UploadRefusal(*setup_->policy.limits.upload));
  if (const DenyRule* rule = deny_.Find({NormalHost(origin.host), origin.port}))
    throw AddressRefused(RefusalCode::kHostDenied, DenialReason(*rule));
  const bool is_local = max_scope == Scope::kPublic && IsLocalAddress(address.Unwrapped());
  if (const auto refusal = CheckAddress(address, origin.port, is_local, max_scope, setup_->lease.pool, deny_))
    throw AddressRefused(*refusal);
}

bool DialGuard::CountUpload(size_t bytes) {
  const auto limit = setup_->policy.limits.upload;
  sent_ += bytes;
  if (!limit || sent_ <= *limit) return true;
  if (!std::exchange(exhausted_, true)) journal_->Refused("gateway", "an upload", UploadRefusal(*limit));
  return false;
}

Fd DialGuard::ConnectToRun(const Origin& origin) {
  const auto run = PeerOf(origin.host);
  if (!run) return {};
  auto [ours, theirs] = MakeSocketPair();
  cordon::Check(fcntl(*ours, F_SETFL, O_NONBLOCK), "unblock a socket");
  supervisor_->Send(Splice{*run, origin.port}, {*theirs});
  return std::move(ours);
}

}  // namespace cordon::gateway
