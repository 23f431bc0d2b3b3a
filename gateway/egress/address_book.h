#pragma once

#include "common/policy/policy.h"

namespace cordon::gateway {

// Gives each name that the agent may reach an address from the upper half of the run's subnet, for good.
//
// When few are left, names that only a wildcard allows all get the last one. That one stands for no name, so
// a client must say in its SNI or Host where it is going.
class AddressBook {
 public:
  AddressBook(Subnet subnet, const std::vector<AllowRule>& rules);

  Ipv4 AddressOf(const std::string& name, bool by_wildcard);
  // Empty for the shared address, and for one that was never given out.
  std::string NameAt(Ipv4 address) const;

 private:
  Ipv4 first_;
  std::vector<std::string> names_;
};

}  // namespace cordon::gateway
