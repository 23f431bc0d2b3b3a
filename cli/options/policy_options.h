#pragma once

#include "cli/options/arguments.h"
#include "client/policy/flags.h"

namespace cordon::cli {

// --policy, and a flag for each of the policy's keys.
void AddPolicyOptions(Arguments& arguments, client::PolicyOptions& options, bool has_dockers_flags = false);

}  // namespace cordon::cli
