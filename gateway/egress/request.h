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

// A rule's secret as the server gets it. The rule alone decides this, or the agent could choose a form that
// is not masked, or pad it so that a server's echo is cut just before its end.
std::string CredentialValue(const AllowRule& rule, const std::string& secret);

// Puts that value in the rule's header, if the placeholder is there: alone, after a scheme, or as one half of
// a Basic login. Returns the scheme that the client used.
std::optional<std::string> SwapPlaceholder(Headers& headers, const AllowRule& rule,
                                           const Credential& credential);

// What to tell the user if the server rejects a secret that the client sent with another scheme. Or empty.
std::string SchemeAdvice(const AllowRule& rule, std::string_view clients_scheme);

}  // namespace cordon::gateway
