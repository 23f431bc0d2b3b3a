#pragma once

#include "gateway/dialer.h"
#include "gateway/exchange.h"

namespace cordon::gateway {

// The upstream could not be reached, or broke off.
class UpstreamError : public Error {
 public:
  using Error::Error;
};

// A request that a door has approved, with the real credential in it.
struct Outbound {
  Origin origin;
  Request request;
  // What the door has read of the body. The rest, if any, is streamed from the client.
  std::string body;
  // Masked wherever the reply has them.
  std::vector<std::string> secrets;
};

// Sends the request and streams the reply back, each no faster than the far side takes it. Ends early if the
// client hangs up.
Task<> Relay(Exchange& exchange, Dialer& dialer, Outbound outbound);

}  // namespace cordon::gateway
