// Requests for a sandbox's envd and its other ports.
#pragma once

#include "server/api/api_call.h"
#include "server/api/requests.h"

namespace cordon::server {

struct ProxyTarget {
  TenantPtr tenant;
  PortAddress address;
  bool has_own_origin = false;  // Its host name is the port's, and not the API's.
};

// Unset if the request is for the server itself. Throws unless it has that sandbox's token.
Task<std::optional<ProxyTarget>> AdmitToSandbox(Service& service, const Request& request);
// For a sandbox that is on this node.
Task<> Forward(Service& service, Exchange& exchange, const ProxyTarget& target);

}  // namespace cordon::server
