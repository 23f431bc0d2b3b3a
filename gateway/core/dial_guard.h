#pragma once

#include "common/http/dialer.h"
#include "common/protocol/channel.h"
#include "gateway/core/journal.h"

namespace cordon::gateway {

// Judges each address that any door is about to dial, and counts what is sent out.
class DialGuard final : public DialRules {
 public:
  DialGuard(const GatewaySetup& setup, const Journal& journal, SupervisorLink& supervisor)
      : setup_(&setup), journal_(&journal), supervisor_(&supervisor) {}

  void Check(const Origin& origin, const Address& address, Scope nearest) override;
  bool Spend(size_t bytes) override;
  Fd Detour(const Origin& origin) override;

 private:
  const GatewaySetup* setup_;
  const Journal* journal_;
  SupervisorLink* supervisor_;
  uint64_t sent_ = 0;
  bool exhausted_ = false;
};

// Throws AddressRefused. `is_own` says whether the host has that address itself.
void JudgeAddress(const Address& address, uint16_t port, bool is_own, Scope nearest, const Ipv4Range& pool,
                  const std::vector<DenyRule>& deny);

}  // namespace cordon::gateway
