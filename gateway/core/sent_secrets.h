#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/net/url.h"

namespace cordon::gateway {

// The credentials that doors send to each host. A host can echo one in any later reply, by any door.
class SentSecrets {
 public:
  void Add(const Origin& origin, const std::string& secret, Clock::time_point expiry = kNever) {
    if (secret.empty()) return;
    auto& secrets = by_host_[KeyOf(origin)];
    std::erase_if(secrets, [](const auto& entry) { return entry.second < Clock::now(); });
    secrets[secret] = expiry;
  }

  // `others` with those of the host.
  std::vector<std::string> Of(const Origin& origin, std::vector<std::string> others = {}) const {
    if (const auto found = by_host_.find(KeyOf(origin)); found != by_host_.end()) {
      for (const auto& [secret, expiry] : found->second) others.push_back(secret);
    }
    return others;
  }

 private:
  // Each port of the loopback is a service of its own.
  static std::string KeyOf(const Origin& origin) {
    return origin.IsLoopback() ? std::to_string(origin.port) : origin.host;
  }

  std::map<std::string, std::map<std::string, Clock::time_point>> by_host_;
};

}  // namespace cordon::gateway
