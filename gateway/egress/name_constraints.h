#pragma once

#include <string>
#include <vector>

namespace cordon::gateway {

// The nameConstraints extension for a CA that serves these host patterns, in OpenSSL's configuration syntax.
//
// The certificate must stay small: it travels in one message to the launcher, and TLS libraries limit the
// size of a certificate and the number of its constraints. So a list that is too long is replaced by the
// parent domains of its names, and if those are too many as well, the CA is not constrained.
std::string NameConstraints(const std::vector<std::string>& host_patterns);

}  // namespace cordon::gateway
