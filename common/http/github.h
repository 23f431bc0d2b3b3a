#pragma once

#include "common/http/dialer.h"
#include "common/protocol/gateway.h"

// The part of GitHub's API that both the CLI and the gateway use.
namespace cordon::github {

// The API of the GitHub that holds `repository`: the public one, a ghe.com one or an Enterprise Server.
Url ApiOf(const Url& repository);

// Fails after a few seconds.
Task<Reply> Call(Dialer& dialer, const Url& api, std::string_view method, std::string_view path,
                 std::string_view bearer, std::string body);
// Returns whether the token is now of no use.
Task<bool> Revoke(Dialer& dialer, const GitToken& token);

}  // namespace cordon::github
