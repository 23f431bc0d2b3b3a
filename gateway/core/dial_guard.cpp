#include "gateway/core/dial_guard.h"

#include <fcntl.h>

#include "common/policy/rule_engine.h"

namespace cordon::gateway {
namespace {

RefusalCause UploadRefusal(uint64_t limit) {
  return {RefusalCode::kUploadLimit,
          fmt::format("the run has sent out its {}; raise the limit with --upload", FormatSize(limit))};
}

}  // namespace

void DialGuard::CheckName(const Destination& destination) const {
  if (exhausted_) throw AddressRefused(UploadRefusal(*setup_->policy.limits.upload));
  if (const DenyRule* rule = deny_.Find({NormalHost(destination.host), destination.port}))
    throw AddressRefused(RefusalCode::kHostDenied, DenialReason(*rule));
}

void DialGuard::Check(const Origin& origin, const HostAddress& found, Scope max_scope) {
  CheckName({origin.host, origin.port});
  if (const auto refusal = CheckAddress(Address::Parse(found.address).value(), origin.port, found.is_local,
                                        max_scope, setup_->lease.pool, deny_))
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
