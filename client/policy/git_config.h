#pragma once

#include "common/policy/policy.h"

namespace cordon::client {

// The https form of any URL that git takes for a remote.
std::string HttpsRemote(std::string_view url);

// The configuration that sends git's requests for the policy's hosts to the gateway, in whichever form they
// are made.
std::string GitConfig(const Policy& policy, std::string_view gateway_url, std::string_view token);

}  // namespace cordon::client
