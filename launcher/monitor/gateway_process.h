#pragma once

#include "common/protocol/channel.h"
#include "common/sys/process.h"
#include "launcher/host/cgroup.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// A run's gateway, under its own uid and in its own cgroup, where the agent cannot starve it.
class GatewayProcess {
 public:
  GatewayProcess(const Context& context, const std::string& run, uid_t uid);

  Channel& channel() { return channel_; }
  // Tells it to settle its calls and revoke its tokens. It closes the channel when it has.
  void AskToStop();
  void Kill() { cgroup_.Kill(); }

 private:
  GatewayProcess(const Context& context, const std::string& run, uid_t uid, std::pair<Fd, Fd> channel);

  Cgroup cgroup_;
  Channel channel_;
  Process process_;
};

}  // namespace cordon::launcher
