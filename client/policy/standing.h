// The policies that need no flag: the caller's own, and a project's cordon.toml as they last trusted it.
#pragma once

#include "client/policy/flags.h"

namespace cordon::client {

inline constexpr const char* kProjectPolicy = "cordon.toml";

// Puts them below the layers. The project is the workspace, or else the first layer's folder.
std::vector<PolicyLayer> WithStandingPolicies(const Environment& environment,
                                              std::vector<PolicyLayer> layers);
fs::path ProjectOf(const Environment& environment, const std::vector<PolicyLayer>& layers);

// Makes exactly this text the project's policy. Throws if it is no policy.
void TrustPolicy(const Environment& environment, const fs::path& project, const std::string& text);
// Returns whether there was one.
bool ForgetPolicy(const Environment& environment, const fs::path& project);
// Adds to the project's cordon.toml, and trusts the result. Throws if what it holds now is not trusted.
void AppendToPolicy(const Environment& environment, const fs::path& project, const std::string& lines);

}  // namespace cordon::client
