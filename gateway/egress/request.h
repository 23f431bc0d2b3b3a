#pragma once

#include "common/http/message.h"
#include "common/net/url.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway {

// Returns the request's origin, from an absolute target or else from Host. Rewrites the target as a
// normalised path with its query. Throws HttpError.
Origin TakeOrigin(Request& request, const Origin& connection);

// Throws HttpError if a header tells the server to read it as another method, path or host.
void RefuseOverrides(const Request& request);

// Puts the secret where the placeholder stands in the rule's header: alone, after a scheme, or as one half of
// a Basic login. Returns the header's new credential, or nothing if the placeholder is not there.
std::optional<std::string> SwapPlaceholder(Headers& headers, const std::string& header,
                                           const Credential& credential);

}  // namespace cordon::gateway
