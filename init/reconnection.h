// gVisor cannot save a descriptor of the host's, so the init has no channel while its sandbox is saved. A
// program that the runtime starts inside afterwards brings it a new one.
#pragma once

#include <functional>

#include "common/sys/fd.h"

namespace cordon::init {

// Before there is a command, which could take the name.
Fd ListenForChannel();
// Has the old channel closed, and waits for the next.
Fd AwaitChannel(int listener, const std::function<void()>& close_old);
// The other end of that.
void BringChannel(int channel);

// On the host, as the first process of a restored sandbox's PID namespace. Writes a byte to stdout for each
// signal that its terminal raises.
[[noreturn]] void KeepRestoredSandbox();

// Writes a line for each file that a program has mapped. gVisor saves only the paths of those.
void ListMappedFiles(int list);

}  // namespace cordon::init
