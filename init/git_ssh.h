#pragma once

#include <string>
#include <vector>

namespace cordon::init {

// Stands in for ssh when git runs it, and takes git's command to the gateway instead. For a host that the
// gateway leaves alone, it becomes the real ssh. `gateway` is ADDRESS:PORT. Returns the exit status.
int RunAsGitsSsh(const std::string& gateway, std::vector<std::string> arguments);

}  // namespace cordon::init
