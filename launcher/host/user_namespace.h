#pragma once

#include <string>

#include "common/sys/fd.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

// A line of a uid_map or gid_map.
std::string IdMapping(uid_t inside, uid_t outside);

// A user namespace with these maps, and no process in it.
Fd MakeUserNamespace(const std::string& uids, const std::string& gids);
// For a child of root's: it is then root in that namespace, and no one on the host.
void EnterAsRoot(int user_namespace);

// A run's uids, and the namespaces in which its runtime is root.
//
// The uids follow from the user namespace's inode number. The kernel gives that to no other live namespace,
// so no two runs on a machine share a uid, whichever instances and PID namespaces they belong to.
struct RunIdentity {
  Fd user_namespace;
  Fd network_namespace;  // The runtime configures it, so the user namespace owns it.
  RunIds ids;

  static RunIdentity Create();

  // A socket of the network namespace.
  Fd Socket(int family, int type, int protocol) const;
};

}  // namespace cordon::launcher
