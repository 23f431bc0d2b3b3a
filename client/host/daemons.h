// Starting and stopping the daemons, as root. These calls block.
#pragma once

#include "common/host/instance.h"

namespace cordon::client {

// Each does nothing if it is already so.
void Up(const Instance& instance);
void Down(const Instance& instance);

// No launcher daemon, and no run that has outlived one.
bool IsAllDown(const Instance& instance);

}  // namespace cordon::client
