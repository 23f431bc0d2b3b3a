#pragma once

#include "init/envd/call.h"

namespace cordon::envd {

void WatchDir(Call& call);
// The same for a client that polls.
void CreateWatcher(Call& call);
void GetWatcherEvents(Call& call);
void RemoveWatcher(Call& call);

}  // namespace cordon::envd
