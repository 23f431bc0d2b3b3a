// Copying files into and out of a live run, as the caller. A path inside starts from /work.
#pragma once

#include <string>

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "common/host/instance.h"

namespace cordon::client {

Task<> CopyIntoRun(Instance instance, Environment environment, std::string source, std::string run,
                   std::string target);
// Leaves out whatever git would run from a .git folder, and says so.
Task<> CopyOutOfRun(Instance instance, Environment environment, std::string run, std::string source,
                    std::string target);

// Gives `take` an archive of the folder, on a thread of its own.
Task<> ArchiveFromRun(Instance instance, Environment environment, std::string run, std::string folder,
                      std::function<void(std::string_view)> take);

}  // namespace cordon::client
