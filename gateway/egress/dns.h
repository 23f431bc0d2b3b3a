#pragma once

#include <functional>
#include <variant>

#include "common/net/ipv4.h"

namespace cordon::gateway {

// A name's address, or the reason why the lookup is refused.
using Resolution = std::variant<Ipv4, std::string>;

// Answers one DNS query by calling `resolve`. `is_companion` marks an AAAA or HTTPS query, which clients send
// along with the A query. Returns nothing for a malformed message.
std::string AnswerDns(std::string_view query,
                      const std::function<Resolution(const std::string& name, bool is_companion)>& resolve);

}  // namespace cordon::gateway
