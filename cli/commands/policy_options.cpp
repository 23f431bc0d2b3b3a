#include "cli/commands/policy_options.h"

namespace cordon::cli {

void AddPolicyOptions(Arguments& arguments, client::PolicyOptions& options) {
  arguments.Option("--policy", options.file, "FILE", "A policy in TOML; flags go on top of it");
  for (const client::PolicyFlag& flag : client::PolicyFlags()) {
    std::vector<std::string>& values = options.flags[flag.name];
    if (flag.value_name.empty()) {
      arguments.Flag("--" + flag.name, values, flag.help);
    } else {
      arguments.Option("--" + flag.name, values, flag.value_name, flag.help);
    }
  }
}

}  // namespace cordon::cli
