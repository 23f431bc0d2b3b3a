#pragma once

#include <string>
#include <string_view>

#include "client/host/environment.h"
#include "common/policy/policy.h"
#include "common/sys/files.h"

namespace cordon::client {

// The keys that decide what lies below a document, and so are read first. Each may be empty.
struct PolicyOutline {
  std::string tier;
  std::string agent;
  std::string workspace;

  void Add(const Environment& environment, std::string_view document, const fs::path& file);
};

// Puts a document on top of a policy: a value replaces the earlier one, and a list adds to it. Relative paths
// start from the file's folder.
void AddPolicyFile(const Environment& environment, std::string_view document, const fs::path& file,
                   Policy& policy);

Policy ParsePolicy(const Environment& environment, std::string_view document, const fs::path& file);

}  // namespace cordon::client
