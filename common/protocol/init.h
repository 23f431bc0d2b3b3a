// Between a launcher and the init in its sandbox.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/net/ipv4.h"

namespace cordon {

// Answered with Ok if the gateway can be reached.
struct ProbeGateway {
  Ipv4 address = 0;
  uint16_t port = 0;
  bool shares_kernel = false;
};
CORDON_FIELDS(ProbeGateway, address, port, shares_kernel)

struct Placement {
  std::string source;
  std::string target;
};
CORDON_FIELDS(Placement, source, target)

// Has the init move the folders into place, and the last time give up its capabilities. Answered with Ok.
struct Furnish {
  std::vector<Placement> placements;
  bool shares_kernel = false;  // It must then confine itself as gVisor would have.
  bool allows_setgid = false;
  bool is_last = true;
  bool rehearses = false;  // It has time to warm gVisor's caches.
};
CORDON_FIELDS(Furnish, placements, shares_kernel, allows_setgid, is_last, rehearses)

struct CommandExited {
  int status = 0;
};
CORDON_FIELDS(CommandExited, status)

}  // namespace cordon
