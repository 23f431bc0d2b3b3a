#pragma once

#include "common/policy/policy.h"
#include "common/sys/files.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

// The sandbox's config.json. Nothing in it is the caller's but numbers.
std::string OciSpec(const Limits& limits, const RunIds& ids, bool shares_kernel);

// For a second init in a live sandbox, which needs no capability.
std::string OciProcess(const Limits& limits);

}  // namespace cordon::launcher
