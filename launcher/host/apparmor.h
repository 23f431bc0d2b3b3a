#pragma once

#include <string_view>

#include "common/host/instance.h"

namespace cordon::launcher {

// Puts the next program that this process executes under one of packaging/cordon.apparmor's profiles, if the
// host has loaded them. They name the usual paths, so an instance with a folder of its own does without.
void RequestAppArmorProfile(const Instance& instance, std::string_view profile);

}  // namespace cordon::launcher
