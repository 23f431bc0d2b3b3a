#pragma once

#include <string>
#include <string_view>

#include "common/protocol/replies.h"

namespace cordon::client {

// The failure, with what the user can do about it after its message. The daemons send only a cause, a code
// and facts. Advising a failure twice changes nothing.
Failure Advised(Failure failure);

// How the user would run one of Cordon's commands as root.
std::string SudoCommand(std::string_view command);

}  // namespace cordon::client
