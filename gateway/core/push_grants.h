#pragma once

#include <functional>

#include "common/protocol/gateway.h"

namespace cordon::gateway {

// The refs that the user has opened to pushes while the run is live.
class PushGrants {
 public:
  void Apply(const Grant& grant) {
    std::erase_if(grants_, [&](const Grant& held) { return held.number == grant.number; });
    if (!grant.revoked && !grant.push.empty()) grants_.push_back(grant);
  }

  std::vector<std::string> Patterns() const {
    std::vector<std::string> patterns;
    for (const Grant& grant : grants_) patterns.insert(patterns.end(), grant.push.begin(), grant.push.end());
    return patterns;
  }

  // Removes each --once grant whose patterns `is_needed` accepts.
  void Use(const std::function<bool(const std::vector<std::string>&)>& is_needed) {
    std::erase_if(grants_, [&](const Grant& grant) { return grant.once && is_needed(grant.push); });
  }

 private:
  std::vector<Grant> grants_;
};

}  // namespace cordon::gateway
