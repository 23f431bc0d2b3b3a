#pragma once

#include "client/host/environment.h"
#include "common/policy/policy.h"

namespace cordon::client {

// Reads a secret as the caller. `purpose` says what it is in errors, which never show the secret itself.
std::string ReadSecret(const Environment& environment, const SecretSource& source, std::string_view purpose);
// The same, for one that goes into an HTTP header.
std::string ReadKey(const Environment& environment, const SecretSource& source, std::string_view purpose);
// A sentence to add when root lacks a variable.
std::string SudoAdvice(std::string_view variable);

}  // namespace cordon::client
