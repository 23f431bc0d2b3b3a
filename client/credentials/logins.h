#pragma once

#include "client/host/environment.h"
#include "common/protocol/gateway.h"

// The logins that people already have with a provider. Only the vendor's own program ever uses a refresh
// token or writes a login's file, so Cordon cannot log anyone out.
namespace cordon::client {

// Whether the login's file is there. False for one that only its program can find.
bool HasLogin(const Environment& environment, std::string_view login);
// Whether an agent keeps it in a file, as opposed to a cloud's own program.
bool IsAgentsLogin(std::string_view login);
fs::path LoginFile(const Environment& environment, std::string_view login);
// Such as "claude auth login".
std::string_view LoginCommand(std::string_view login);

// A short-lived key from the upstream's login, renewed if it is about to expire. It blocks.
LlmKey KeyFromLogin(const Environment& environment, const LlmPolicy& llm);

// The same variables, with the upstream's AWS profile in force.
Environment WithProfile(Environment environment, const LlmPolicy& llm);

}  // namespace cordon::client
