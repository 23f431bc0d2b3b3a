#pragma once

#include <map>
#include <string>

namespace cordon {

// Everything of ours that reads untrusted bytes, by name. Each may throw, and must do nothing worse.
const std::map<std::string, void (*)(std::string_view)>& FuzzTargets();

}  // namespace cordon
