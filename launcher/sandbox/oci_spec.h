#pragma once

#include "common/sys/files.h"
#include "launcher/sandbox/sandbox.h"

namespace cordon::launcher {

// The sandbox's config.json. Nothing in it is the caller's but numbers.
std::string OciSpec(const SandboxSpec& spec, const RunIds& ids, bool shares_kernel);

// For a second init in a live sandbox, which has only the capabilities of its commands.
std::string OciProcess(const SandboxSpec& spec, const char* job = nullptr);

}  // namespace cordon::launcher
