#include "gateway/core/dial_guard.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "common/policy/rules.h"

namespace cordon::gateway {
namespace {

// Asks the kernel where a packet would go. Whatever it does not answer counts as this host's.
bool IsOwn(const Address& address) {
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

std::string UploadReason(uint64_t limit) {
  return fmt::format("the run has sent out its {}; raise the limit with --upload", FormatSize(limit));
}

}  // namespace

void JudgeAddress(const Address& address, uint16_t port, bool is_own, Scope nearest, const Ipv4Range& pool,
                  const std::vector<DenyRule>& deny) {
  const std::string text = address.ToString();
  if (ScopeOf(address) == Scope::kForbidden || AddressRange::Of(pool).Contains(address.Unwrapped())) {
    throw AddressRefused(
        fmt::format("its address {} is link-local, reserved or a run's, which no rule can allow", text),
        false);
  }
  if (const DenyRule* rule = FindDenial(deny, {text, port})) throw AddressRefused(DenialReason(*rule), false);
  if (nearest == Scope::kPublic && (is_own || ScopeOf(address) == Scope::kPrivate)) {
    throw AddressRefused(fmt::format("its address {} is private or this host's; allow that with "
                                     "--allow-private, or private = true in its rule",
                                     text),
                         true);
  }
}

void DialGuard::Check(const Origin& origin, const Address& address, Scope nearest) {
  const Policy& policy = setup_->policy;
  if (exhausted_) throw AddressRefused(UploadReason(*policy.limits.upload), false);
  if (const DenyRule* rule = FindDenial(policy.deny, {NormalHost(origin.host), origin.port}))
    throw AddressRefused(DenialReason(*rule), false);
  const bool is_own = nearest == Scope::kPublic && IsOwn(address.Unwrapped());
  JudgeAddress(address, origin.port, is_own, nearest, setup_->lease.pool, policy.deny);
}

bool DialGuard::Spend(size_t bytes) {
  const auto limit = setup_->policy.limits.upload;
  sent_ += bytes;
  if (!limit || sent_ <= *limit) return true;
  if (!std::exchange(exhausted_, true)) journal_->Refused("gateway", "an upload", UploadReason(*limit));
  return false;
}

Fd DialGuard::Detour(const Origin& origin) {
  const auto run = PeerOf(origin.host);
  if (!run) return {};
  auto [ours, theirs] = MakeSocketPair();
  cordon::Check(fcntl(*ours, F_SETFL, O_NONBLOCK), "unblock a socket");
  supervisor_->Send(Splice{*run, origin.port}, {*theirs});
  return std::move(ours);
}

}  // namespace cordon::gateway
