#include "launcher/host/inspector.h"

#include <grp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/sys/privileges.h"
#include "launcher/host/user_namespace.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxAnswer = 512;

}  // namespace

Inspector::Inspector(int program, const std::function<void()>& drop_privileges, std::pair<Fd, Fd> ends)
    : channel_(std::move(ends.first), "the inspector", kMaxAnswer),
      process_(Spawn({.path = PathOf(program),
                      .title = "cordon-inspector",
                      .descriptors = {*ends.second, kDevNull, STDERR_FILENO},
                      .prepare = drop_privileges})) {}

Inspector Inspector::WithNoRights(int program, const RunIds& ids) {
  return {program, [&] { BecomeUnprivileged(ids.inspector); }};
}

Inspector Inspector::AsAgent(int program, const RunIds& ids) {
  // It takes the agent's ids only after its exec, which under those could set off the tripwire.
  const std::string map = IdMapping(0, ids.inspector) + IdMapping(kAgentInInspector, ids.agent) +
                          IdMapping(2, ids.sentry) + IdMapping(3, ids.shared_group);
  const Fd user_namespace = MakeUserNamespace(map, map);
  return {program, [&] {
            Check(setgroups(0, nullptr), "drop root's groups");
            EnterAsRoot(*user_namespace);
            Check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
          }};
}

}  // namespace cordon::launcher
