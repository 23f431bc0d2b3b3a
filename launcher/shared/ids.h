#pragma once

#include <sys/types.h>

namespace cordon::launcher {

// A run's uids on the host, each of which is a gid too.
struct RunIds {
  static constexpr uid_t kCount = 8;
  // A range that distributions leave unused.
  static constexpr uid_t kLowest = 0x7000'0000;
  static constexpr uid_t kHighest = 0x7FFD'FFFF;

  explicit RunIds(uid_t first)
      : sentry(first),
        agent(first + 1),
        shared_group(first + 2),
        gateway(first + 3),
        supervisor(first + 4),
        runtime(first + 5),
        inspector(first + 6) {}

  static RunIds OfAgent(uid_t agent) { return RunIds(agent - 1); }

  uid_t sentry;        // The Sentry and the gofer: root in the sandbox's user namespace.
  uid_t agent;         // Owns the agent's files.
  gid_t shared_group;  // Stands for a workspace's group, when that is another of the caller's.
  uid_t gateway;
  uid_t supervisor;
  uid_t runtime;    // runsc itself: root in the run's user namespace, which holds the sandbox's.
  uid_t inspector;  // For a job that needs none of the agent's files.
};

}  // namespace cordon::launcher
