#pragma once

#include <functional>
#include <variant>

#include "common/net/ipv4.h"

namespace cordon::gateway {

// What a name comes to: an address, or the reason why it has none.
using Resolution = std::variant<Ipv4, std::string>;

// Answers one DNS message from what `resolve` says of its name. `is_echo` marks the second half of a lookup,
// which clients send beside the question for an IPv4 address. Empty if the message deserves no answer.
std::string AnswerDns(std::string_view query,
                      const std::function<Resolution(const std::string& name, bool is_echo)>& resolve);

}  // namespace cordon::gateway
