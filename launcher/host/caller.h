#pragma once

#include <sys/types.h>

#include <string_view>
#include <vector>

#include "common/base/codec.h"

namespace cordon::launcher {

// Who is at the other end of a connection, on the kernel's word.
struct Caller {
  uid_t uid;
  gid_t gid;
  std::vector<gid_t> groups;

  static Caller Of(int socket);

  bool IsRoot() const { return uid == 0; }
  bool MayControl(uid_t owner) const { return IsRoot() || owner == uid; }
  // Whether `word` stands for the run when this caller says it. A name, and `last`, are for their own runs.
  bool Means(std::string_view word, std::string_view id, std::string_view name, uid_t owner) const {
    return word == id ? MayControl(owner) : owner == uid && !word.empty() && (word == name || word == "last");
  }
};
CORDON_FIELDS(Caller, uid, gid, groups)

}  // namespace cordon::launcher
