#pragma once

#include "common/http/message.h"
#include "common/net/url.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway {

// Where a request is for, by its target if that is a whole URL and else by its Host. Leaves the target a
// normal path with its query. Throws HttpError.
Origin TakeOrigin(Request& request, const Origin& connection);

// Throws Forbidden if the request tells the server to read it as another method, path or host.
void RefuseOverrides(const Request& request);

// Puts the secret where the placeholder stands in the rule's header: alone, after a scheme, or as one half of
// a Basic login. Returns the header's new credential, or nothing if the placeholder is not there.
std::optional<std::string> SwapPlaceholder(Headers& headers, const std::string& header,
                                           const Credential& credential);

}  // namespace cordon::gateway
