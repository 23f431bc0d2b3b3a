#include "launcher/monitor/children.h"

#include <unistd.h>

#include "common/sys/privileges.h"
#include "launcher/host/apparmor.h"

namespace cordon::launcher {
namespace {

constexpr CgroupLimits kGatewayLimits{.memory = 512 * kMiB, .tasks = 32};

}  // namespace

GatewayProcess::GatewayProcess(const Context& context, const std::string& run, uid_t uid,
                               std::pair<Fd, Fd> ends)
    : cgroup(context.cgroups, fmt::format("cordon-{}-gateway", run), kGatewayLimits),
      channel(std::move(ends.first), "the gateway"),
      process(Spawn({.path = context.programs / "cordon-gateway",
                     .descriptors = {*ends.second, kDevNull, kDevNull},
                     .cgroup = cgroup.fd(),
                     .prepare = [&] {
                       cgroup.Join();
                       RequestAppArmorProfile(context.instance, "cordon-gateway");
                       BecomeUnprivileged(uid);
                     }})) {}

SupervisorProcess::SupervisorProcess(const Context& context, uid_t uid, std::pair<Fd, Fd> ends)
    : channel(std::move(ends.first), "the run's supervisor", kMaxToMonitor),
      process(Spawn({.path = context.programs / "cordon-supervisor",
                     .descriptors = {*ends.second, kDevNull, STDERR_FILENO},
                     .prepare = [&] {
                       RequestAppArmorProfile(context.instance, "cordon-supervisor");
                       BecomeUnprivileged(uid);
                     }})) {}

}  // namespace cordon::launcher
