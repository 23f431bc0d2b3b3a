#pragma once

#include <functional>

#include "common/policy/rules.h"
#include "common/protocol/control.h"
#include "common/sys/fd.h"

namespace cordon::launcher {

// The grants in force in one run. The gateway enforces them; this numbers them and knows when they end.
class Grants {
 public:
  // Checks it against the policy, and returns it as the gateway should have it.
  Grant Add(Grant grant, const Policy& policy);
  // Both take grants out, and return them as revoked. With nothing named, `which` stands for all.
  std::vector<Grant> Revoke(const Grant& which);
  std::vector<Grant> TakeExpired();

  Clock::time_point NextExpiry() const;
  // Whether any grant has ever been for it. The gateway may act on one just before it ends.
  bool EverAllowed(const Destination& destination) const;
  double Dollars() const;
  std::vector<std::string> Describe() const;

 private:
  std::vector<Grant> TakeOut(const std::function<bool(const Grant&)>& is_meant);

  std::vector<Grant> grants_;
  std::vector<AllowRule> ever_allowed_;
  uint64_t made_ = 0;
};

std::string Describe(const Grant& grant);

}  // namespace cordon::launcher
