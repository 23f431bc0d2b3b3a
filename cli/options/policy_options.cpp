#include "cli/options/policy_options.h"

namespace cordon::cli {

void AddPolicyOptions(Arguments& arguments, client::PolicyOptions& options, bool has_dockers_flags) {
  const std::map<std::string_view, std::string> dockers = {
      {"env", "-e,"}, {"publish", "-p,"}, {"workdir", "-w,"}};
  arguments.Option("--policy", options.files, "FILE",
                   "A policy in TOML; later ones, and then flags, go on top of it");
  for (const client::PolicyFlag& flag : client::PolicyFlags()) {
    std::vector<std::string>& values = options.flags[flag.name];
    const std::string names =
        (has_dockers_flags && dockers.contains(flag.name) ? dockers.at(flag.name) : "") + "--" + flag.name;
    if (flag.value_name.empty()) {
      arguments.Flag(names, values, flag.help);
    } else {
      arguments.Option(names, values, flag.value_name, flag.help);
    }
  }
}

}  // namespace cordon::cli
