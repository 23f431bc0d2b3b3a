#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/net/ipv4.h"

namespace cordon::gateway {

// One DNS query from the agent. Each of the replies is a whole message.
class DnsQuery {
 public:
  // Unset for a malformed message.
  static std::optional<DnsQuery> Parse(std::string_view message);

  const std::string& name() const { return name_; }
  uint16_t type() const { return type_; }
  // An AAAA or HTTPS query, which clients send along with the A query.
  bool IsCompanion() const;
  // Whether it is for records, such as SRV or TXT, that only the real name server has.
  bool NeedsLookUp() const;

  // Has no record unless the query is for A.
  std::string ReplyWith(Ipv4 address) const;
  // Takes from a name server's reply the records of the query's type, and nothing else. Its addresses, above
  // all, stay outside.
  std::string ReplyFrom(std::string_view servers_reply, bool is_datagram) const;
  std::string Refusal(std::string_view reason) const;

 private:
  std::string message_;  // The header and the question.
  std::string name_;
  uint16_t type_ = 0;
};

}  // namespace cordon::gateway
