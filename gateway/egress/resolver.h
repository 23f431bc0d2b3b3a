#pragma once

#include <sys/socket.h>

#include <set>

#include "common/http/stream.h"
#include "gateway/egress/access_control.h"
#include "gateway/egress/address_book.h"

namespace cordon::gateway {

// The sandbox's only name server. An allowed name gets a stand-in address, and is looked up only when the
// agent connects. Its other records, such as SRV and TXT, are looked up at once. A refused name never is.
class Resolver : Immovable {
 public:
  Resolver(const Policy& policy, const GatewayMemory& memory, const AccessControl& access, Services& services)
      : book_(policy.allow, access.engine().doors().Hosts(), memory.names),
        access_(&access),
        services_(&services) {}

  const AddressBook& book() const { return book_; }
  Task<> ServeDatagrams(Fd socket);
  Task<> ServeStream(Stream client);

 private:
  // Empty for a malformed query.
  Task<std::string> Answer(std::string message, bool is_datagram);
  Task<> AnswerDatagram(int socket, sockaddr sender, std::string message);
  Ipv4 StandInFor(const std::string& name);
  Task<std::string> LookUp(const std::string& name, uint16_t type);
  void RecordOnce(const std::string& name, const std::string& address, const std::string& rule);

  AddressBook book_;
  const AccessControl* access_;
  Services* services_;
  size_t lookups_ = 0;
  std::set<std::string> reported_;
};

}  // namespace cordon::gateway
