#pragma once

#include <string>
#include <vector>

#include "common/sys/fd.h"

// gVisor ignores the setuid bit, so the usual sudo could not make anyone root. Ours asks the init.
namespace cordon::init {

// Puts it on the PATH. Each connection to the returned socket is a channel for one command.
Fd OfferSudo();

// Returns the exit status.
int RunAsSudo(const std::vector<std::string>& arguments);

}  // namespace cordon::init
