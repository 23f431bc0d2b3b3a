#pragma once

#include "common/http/exchange.h"

namespace cordon::server {

// The request's head as the next hop should get it.
Request OnwardRequest(const Request& request);

// Sends `onward` and the client's body, or `body` if that has been read, and streams the response back
// through `edit`. A WebSocket is carried to its end.
Task<> Relay(Exchange& exchange, HttpConnection& next, const Request& onward,
             std::optional<std::string_view> body, std::function<void(Response&)> edit);

// For a Race with what the client waits for.
Task<> FailOnHangUp(Downstream& client);

}  // namespace cordon::server
