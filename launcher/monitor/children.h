#pragma once

#include <string>

#include "common/protocol/gateway.h"
#include "common/sys/process.h"
#include "launcher/host/cgroup.h"
#include "launcher/host/context.h"
#include "launcher/shared/supervisor_protocol.h"

namespace cordon::launcher {

// A run's gateway, under its own uid and in its own cgroup, where the agent cannot starve it.
struct GatewayProcess {
  GatewayProcess(const Context& context, const std::string& run, uid_t uid,
                 std::pair<Fd, Fd> ends = MakeSocketPair());

  Cgroup cgroup;
  // Root only writes the set-up to it. The supervisor has the same end, and reads.
  Channel<ToGateway, std::variant<Ok>> channel;
  Process process;
};

// A run's supervisor, under its own uid. It is a program of its own, so that it has no copy of the host's
// key.
struct SupervisorProcess {
  SupervisorProcess(const Context& context, uid_t uid, std::pair<Fd, Fd> ends = MakeSocketPair());

  Channel<FromMonitor, ToMonitor> channel;
  Process process;
};

}  // namespace cordon::launcher
