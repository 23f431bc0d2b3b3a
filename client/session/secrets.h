#pragma once

#include "common/policy/policy.h"

namespace cordon::cli {

// Reads a secret as the caller. `purpose` says what it is in errors, which never show the secret itself.
std::string ReadSecret(const SecretSource& source, std::string_view purpose);
// The same, for one that goes into an HTTP header.
std::string ReadKey(const SecretSource& source, std::string_view purpose);

}  // namespace cordon::cli
