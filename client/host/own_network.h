// The network as this process has it. The lookups block.
#pragma once

#include <string>
#include <vector>

#include "common/http/dialer.h"

namespace cordon::client {

// Empty if the name does not resolve.
std::vector<HostAddress> AddressesOf(const std::string& host);
// The name server's whole reply. Empty if it gives none.
std::string QueryNameServer(const std::string& name, uint16_t type);
// For TCP, and not blocking.
Fd MakeTcpSocket(bool ipv6);

// For a dialer that has a thread to itself.
class OwnNetwork final : public Network {
 public:
  Task<std::vector<HostAddress>> LookUp(std::string host) override;
  Task<Fd> OpenSocket(bool ipv6) override;

  // All that it has looked up.
  const std::map<std::string, std::vector<HostAddress>>& addresses() const { return addresses_; }

 private:
  std::map<std::string, std::vector<HostAddress>> addresses_;
};

}  // namespace cordon::client
