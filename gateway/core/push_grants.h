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

  // Spends the --once grants that a push of these refs needs, and no others.
  void Spend(std::vector<std::string> refs,
             const std::function<bool(const std::vector<std::string>&, std::string_view)>& lists) {
    for (const bool once : {false, true}) {
      std::erase_if(grants_, [&](const Grant& grant) {
        const auto is_listed = [&](const std::string& ref) { return lists(grant.push, ref); };
        return grant.once == once && std::erase_if(refs, is_listed) > 0 && once;
      });
    }
  }

 private:
  std::vector<Grant> grants_;
};

}  // namespace cordon::gateway
