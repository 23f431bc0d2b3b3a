#pragma once

#include <string>

namespace cordon::netplane {

// The command that lets runs' traffic through the host's own firewall, going by the input chains that it has.
// An accept in Cordon's table cannot overrule a drop in another.
std::string HostFirewallFix();

// The same for direct rules, if a forward chain drops by default, as Docker and ufw make it, and has no rule
// for runs. Empty if none does.
std::string HostForwardingFix();

}  // namespace cordon::netplane
