#pragma once

#include "init/envd/call.h"

namespace cordon::envd {

// On a thread of its own, with SIGCHLD blocked in all.
[[noreturn]] void ReapChildren();

void StartProcess(Call& call);
void ConnectToProcess(Call& call);
void ListProcesses(Call& call);
void UpdateProcess(Call& call);
void SendInput(Call& call);
void StreamInput(Call& call);
void SendSignalToProcess(Call& call);
void CloseStdin(Call& call);

}  // namespace cordon::envd
