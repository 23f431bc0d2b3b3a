#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "client/policy/values.h"
#include "common/policy/policy.h"

namespace cordon::client {

// A flag is shorthand for a policy key: a single value replaces the file's, and a list adds to it.
struct PolicyFlag {
  std::string name;
  std::string value_name;  // Empty: the flag takes no value.
  std::string help;
  std::function<void(const Environment&, Policy&, std::string_view)> apply;
};

const std::vector<PolicyFlag>& PolicyFlags();

struct PolicyOptions {
  std::string file;
  std::map<std::string, std::vector<std::string>> flags;  // The values given, by the flag's name.
};

// The file and then the flags. The agent's preset and the providers' defaults fill in what those leave unset.
Policy EffectivePolicy(const Environment& environment, const PolicyOptions& options);

}  // namespace cordon::client
