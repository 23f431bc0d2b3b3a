#include "launcher/fork_server.h"

#include <grp.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/process.h"
#include "launcher/cgroup.h"
#include "launcher/registry.h"
#include "launcher/requests.h"

namespace cordon::launcher {
namespace {

Context Survey(const Daemon& daemon) {
  host::CheckKernel();
  Context context{daemon.instance,  host::FindRunsc(daemon.config),   host::FindCgroups(),
                  host::FindMkfs(), SiblingProgram("cordon-gateway"), SiblingProgram("cordon-init")};
  Cgroup::PrepareHost(context.cgroups);
  return context;
}

std::optional<gid_t> MembersGroup() {
  const group* members = getgrnam(kGroup);
  return members ? std::optional(members->gr_gid) : std::nullopt;
}

Process ForkLauncher(const Context& context, const Fd& caller) {
  return Process::Fork(0, [&] {
    // It keeps nothing of ours: a run can outlive this daemon, and must not hold its socket open.
    constexpr int kCaller = 3;
    Check(dup3(*caller, kCaller, O_CLOEXEC), "keep the caller's socket");
    Check(close_range(kCaller + 1, ~0U, 0), "close the fork server's descriptors");
    AnswerCaller(context, Fd(kCaller));
    _exit(0);
  });
}

}  // namespace

void Serve(Daemon& daemon) {
  const Context context = Survey(daemon);
  SweepDeadRuns(daemon.instance);
  const Fd listener = Listen(daemon.instance.Socket(kLauncher), MembersGroup());
  Daemon::AnnounceReady();

  std::map<int, Process> launchers;
  while (true) {
    std::vector<int> fds = {*daemon.stop};
    for (const auto& [fd, launcher] : launchers) fds.push_back(fd);
    fds.push_back(*listener);
    const int ready = AwaitReadable(fds).value_or(*daemon.stop);
    if (ready == *daemon.stop) break;
    BestEffort([&] {
      if (ready != *listener) {
        if (launchers.extract(ready).mapped().Wait() != 0) SweepDeadRuns(daemon.instance);
      } else if (const Fd caller = Accept(*listener)) {
        Process launcher = ForkLauncher(context, caller);
        const int fd = launcher.fd();
        launchers.emplace(fd, std::move(launcher));
      }
    });
  }

  KillAllRuns(daemon.instance);
  launchers.clear();
  SweepDeadRuns(daemon.instance);
}

}  // namespace cordon::launcher
