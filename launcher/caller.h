#pragma once

#include <sys/types.h>

#include <vector>

namespace cordon::launcher {

// Who is at the other end of a connection, on the kernel's word.
struct Caller {
  uid_t uid;
  gid_t gid;
  std::vector<gid_t> groups;

  static Caller Of(int socket);

  bool IsRoot() const { return uid == 0; }
  bool MayControl(uid_t owner) const { return IsRoot() || owner == uid; }
};

}  // namespace cordon::launcher
