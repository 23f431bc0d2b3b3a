#pragma once

#include "client/host/environment.h"
#include "common/policy/policy.h"
#include "common/sys/files.h"

namespace cordon::client {

// Relative paths in it start from the file's folder. `tier` takes the place of the file's.
Policy ParsePolicy(const Environment& environment, std::string_view document, const fs::path& file,
                   std::string tier = {});

// The values that a key and its flag share.

using LimitSetter = void (*)(Limits&, std::string_view);
struct LimitKey {
  std::string_view name;
  std::string_view value_name;
  std::string_view help;
  LimitSetter parse;

  void Set(Limits& limits, std::string_view text) const;
};
const std::vector<LimitKey>& LimitKeys();

void AddMount(Policy& policy, std::string source, std::string_view target);
void SetVariable(Policy& policy, const std::string& name, std::string value);
void AddModel(LlmPolicy& llm, std::string_view pattern);
void AddFeature(LlmPolicy& llm, std::string_view name);
void SetUpstream(LlmPolicy& llm, std::string_view url);

}  // namespace cordon::client
