#include "launcher/monitor/gateway_process.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

namespace cordon::launcher {
namespace {

constexpr CgroupLimits kLimits{.memory = 512 * kMiB, .tasks = 32};

void DropPrivileges(uid_t uid) {
  const rlimit none{};
  Check(setrlimit(RLIMIT_CORE, &none), "forbid core dumps");
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    Check(prctl(PR_CAPBSET_DROP, capability), "drop capability {}", capability);
  }
  Check(setgroups(0, nullptr), "drop root's groups");
  Check(setresgid(uid, uid, uid), "take the gateway's gid");
  Check(setresuid(uid, uid, uid), "take the gateway's uid");
}

}  // namespace

GatewayProcess::GatewayProcess(const Context& context, const std::string& run, uid_t uid)
    : GatewayProcess(context, run, uid, MakeSocketPair()) {}

GatewayProcess::GatewayProcess(const Context& context, const std::string& run, uid_t uid,
                               std::pair<Fd, Fd> channel)
    : cgroup_(context.cgroups, fmt::format("cordon-{}-gateway", run), kLimits),
      channel_(std::move(channel.first), "the gateway", 64 * kKiB),
      process_(Spawn({.path = context.gateway,
                      .descriptors = {*channel.second, kDevNull, kDevNull},
                      .cgroup = cgroup_.fd(),
                      .prepare = [&] {
                        cgroup_.Join();
                        DropPrivileges(uid);
                      }})) {}

void GatewayProcess::AskToStop() { shutdown(channel_.fd(), SHUT_WR); }

}  // namespace cordon::launcher
