#pragma once

#include <set>

#include "common/http/stream.h"
#include "gateway/egress/access_control.h"
#include "gateway/egress/address_book.h"

namespace cordon::gateway {

// The sandbox's only name server. It forwards no query: an allowed name gets an address of the run's own,
// and the gateway resolves the name itself when the agent connects.
class Resolver : Immovable {
 public:
  Resolver(const GatewaySetup& setup, const AccessControl& access, const Journal& journal)
      : book_(setup.lease.subnet, setup.policy.allow), access_(&access), journal_(&journal) {}

  const AddressBook& book() const { return book_; }
  Task<> ServeDatagrams(Fd socket);
  Task<> ServeStream(Stream client);

 private:
  std::string Answer(std::string_view query);

  AddressBook book_;
  const AccessControl* access_;
  const Journal* journal_;
  std::set<std::string> reported_;
};

}  // namespace cordon::gateway
