#pragma once

#include "common/http/dialer.h"
#include "common/policy/rule_index.h"
#include "common/protocol/channel.h"
#include "gateway/core/journal.h"

namespace cordon::gateway {

// Checks each address that a door is about to dial, and counts uploaded bytes against the limit.
class DialGuard final : public DialRules {
 public:
  DialGuard(const GatewaySetup& setup, const Journal& journal, SupervisorLink& supervisor)
      : setup_(&setup), journal_(&journal), supervisor_(&supervisor), deny_(setup.policy.deny) {}

  // For a host that is reached without a dial of ours. Throws AddressRefused.
  void CheckName(const Destination& destination) const;
  void Check(const Origin& origin, const HostAddress& found, Scope max_scope) override;
  bool HasDenials() const { return !setup_->policy.deny.empty(); }
  bool CountUpload(size_t bytes) override;
  Fd ConnectToRun(const Origin& origin) override;

 private:
  const GatewaySetup* setup_;
  const Journal* journal_;
  SupervisorLink* supervisor_;
  DenyList deny_;
  uint64_t sent_ = 0;
  bool exhausted_ = false;
};

}  // namespace cordon::gateway
