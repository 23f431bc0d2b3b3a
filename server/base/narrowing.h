#pragma once

#include "common/policy/policy.h"

namespace cordon::server {

// All that a request can do to its key's policy.
struct Narrowing {
  bool is_closed = false;  // It then reaches only `allow`.
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  std::optional<uint64_t> memory;
  std::optional<double> cpus;

  // Throws if it asks for a host that the policy does not have.
  void ApplyTo(Policy& policy) const;
  bool operator==(const Narrowing&) const = default;
};
CORDON_FIELDS(Narrowing, is_closed, allow, deny, memory, cpus)

}  // namespace cordon::server
