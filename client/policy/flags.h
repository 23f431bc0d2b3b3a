#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "client/policy/file.h"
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

using FlagValues = std::map<std::string, std::vector<std::string>>;  // By the flag's name.

struct PolicyOptions {
  std::vector<std::string> files;
  FlagValues flags;
};

struct PolicyDocument {
  std::string path;
  std::string text;
};
CORDON_FIELDS(PolicyDocument, path, text)

// What one command line says of a policy: its files as they were then, and then its flags.
struct PolicyLayer {
  std::string folder;  // Where its relative paths start.
  std::vector<PolicyDocument> documents;
  FlagValues flags;

  static PolicyLayer Read(const Environment& environment, const PolicyOptions& options);
};
CORDON_FIELDS(PolicyLayer, folder, documents, flags)

PolicyOutline OutlineOf(const Environment& environment, const std::vector<PolicyLayer>& layers);

// Each layer in turn. The agent's preset and the providers' defaults fill in what those leave unset.
Policy StackedPolicy(const Environment& environment, const std::vector<PolicyLayer>& layers);
Policy EffectivePolicy(const Environment& environment, const PolicyOptions& options);

}  // namespace cordon::client
