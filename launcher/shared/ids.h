#pragma once

#include <sys/types.h>

namespace cordon::launcher {

// A run's uids on the host, each of which is a gid too. They follow from its launcher's pid, so no two live
// runs share one, even across instances. The range is one that distributions leave unused.
struct RunIds {
  static constexpr uid_t kFirst = 0x7000'0000;

  explicit RunIds(pid_t launcher)
      : sentry(kFirst + (4 * launcher)), agent(sentry + 1), shared_group(sentry + 2), gateway(sentry + 3) {}

  uid_t sentry;        // The Sentry and the gofer: root in the sandbox's user namespace.
  uid_t agent;         // Owns the agent's files. No host process runs as it.
  gid_t shared_group;  // Stands for a workspace's group, when that is another of the caller's.
  uid_t gateway;
};

}  // namespace cordon::launcher
