#pragma once

#include "common/policy/policy.h"

namespace cordon::gateway {

// Gives each name that the agent may reach one of the stand-in addresses, for good.
//
// When few are left, names that only a wildcard allows all get the last one. That one stands for no name, so
// a client must say in its SNI or Host where it is going.
class AddressBook {
 public:
  // `remembered` are the names of the book that a restored run had.
  AddressBook(const std::vector<AllowRule>& rules, const std::vector<std::string>& door_hosts,
              std::vector<std::string> remembered = {});

  const std::vector<std::string>& names() const { return names_; }
  Ipv4 AddressOf(const std::string& name, bool may_share);
  // Takes the steered address that a stand-in became. Empty for the shared address, and for one that was
  // never given out.
  std::string NameAt(Ipv4 address) const;

 private:
  std::vector<std::string> names_;
};

}  // namespace cordon::gateway
