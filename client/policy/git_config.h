#pragma once

#include <string>
#include <string_view>

#include "common/policy/policy.h"

namespace cordon::client {

// The command that git inside runs in place of ssh.
std::string GitSshCommand(std::string_view gateway_url);

// Git's configuration inside, for the policy's repositories. It rewrites no URL.
std::string GitConfig(const Policy& policy, std::string_view gateway_url);

}  // namespace cordon::client
