#pragma once

#include "common/host/instance.h"
#include "common/protocol/channel.h"

namespace cordon::client {

// `cordon up` and `cordon down`. Each does nothing if it is already so.
void Up(const Instance& instance);
void Down(const Instance& instance);

enum class StartDaemons : uint8_t { kNever, kIfRoot };

// No launcher daemon, and no run that has outlived one.
bool IsAllDown(const Instance& instance);
Channel ConnectToLauncher(const Instance& instance, StartDaemons start);

}  // namespace cordon::client
