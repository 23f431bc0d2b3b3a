// Checks and normalises the values that a key and its flag share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "common/policy/policy.h"

namespace cordon::client {

bool IsVariableName(std::string_view name);
// In lowercase. Throws with a suggestion if `text` is not one of the choices.
std::string OneOf(std::string_view text, const std::vector<std::string>& choices);
// `on` is exec, open or call. A bare name matches in any folder, and ~ and . are the agent's.
std::string AlarmPattern(std::string_view on, const std::string& pattern);

// NAME:PATH, or the name of a package manager.
void AddCache(Policy& policy, std::string_view text);
void AddMount(Policy& policy, Mount mount);
void SetVariable(Policy& policy, const std::string& name, std::string value);
void AddModel(LlmPolicy& llm, std::string_view pattern);
void AddFeature(LlmPolicy& llm, std::string_view name);
void SetUpstream(LlmPolicy& llm, std::string_view url);

// These take the values of the flags --mount, --env, --llm, --git and --allow.
void ApplyMount(const Environment& environment, Policy& policy, std::string_view text);
void ApplyEnv(const Environment& environment, Policy& policy, std::string_view text);
void ApplyLlm(Policy& policy, std::string_view text);
void ApplyGit(Policy& policy, std::string_view url);
void ApplyAllow(Policy& policy, std::string_view host, bool is_private);

}  // namespace cordon::client
