#pragma once

#include "client/host/environment.h"
#include "common/policy/policy.h"

namespace cordon::client {

// Reads a secret as the caller. `purpose` says what it is in errors, which never show the secret itself.
std::string ReadSecret(const Environment& environment, const SecretSource& source, std::string_view purpose);
// The same, for one that goes into an HTTP header.
std::string ReadKey(const Environment& environment, const SecretSource& source, std::string_view purpose);

}  // namespace cordon::client
