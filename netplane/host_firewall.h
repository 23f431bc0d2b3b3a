#pragma once

#include <string>

namespace cordon::netplane {

// The command that lets runs' traffic through the host's own firewall, going by the input chains that it has.
// An accept in Cordon's table cannot overrule a drop in another.
std::string HostFirewallMend();

}  // namespace cordon::netplane
