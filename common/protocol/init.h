// Between a supervisor and the init in its sandbox.
#pragma once

#include <string>
#include <vector>

#include "common/net/ipv4.h"
#include "common/protocol/command.h"

namespace cordon {

// What the init must add to the runtime's own confinement.
enum class GuestConfinement : uint8_t {
  kNamespaces,      // The guest has a kernel of its own, and is only kept from making user namespaces.
  kFull,            // The guest shares the host's kernel, so it gets Landlock and a seccomp allowlist.
  kFullWithSetgid,  // The same, but it may set the setgid bit, as work in a setgid folder needs.
  kRoot,            // As the first, but the guest is root in its own kernel.
};
constexpr auto NamesOf(GuestConfinement /*tag*/) {
  return std::array{"namespaces", "full", "full_with_setgid", "root"};
}

// The first message to any init. Answered with Ok if the gateway can be reached.
struct Handshake {
  GuestConfinement confinement = GuestConfinement::kFull;
  Ipv4 gateway = 0;
  uint16_t port = 0;
};
CORDON_FORMAT(Handshake, ("init.handshake", 1, true), confinement, gateway, port)

struct Placement {
  std::string source;
  std::string target;
};
CORDON_FIELDS(Placement, source, target)

// Has the init bind folders in place. Answered with Ok.
struct SetUpMounts {
  std::vector<Placement> placements;
  bool is_last = true;  // The init then gives up its capabilities.
  bool warms_caches = false;
};
CORDON_FORMAT(SetUpMounts, ("init.set_up_mounts", 1, true), placements, is_last, warms_caches)

// Carries the init's end of a CommandChannel.
struct AddJob {};
CORDON_FORMAT(AddJob, ("init.add_job", 1))

// For the terminal's foreground job.
struct SignalForeground {
  int signal = 0;
};
CORDON_FORMAT(SignalForeground, ("init.signal_foreground", 1), signal)

using ToInit = std::variant<Handshake, SetUpMounts, StartCommand, SignalCommand, AddJob, Splice, FilesChanged,
                            AddSettings, UnpackFolder, DetachInit, SignalForeground>;
using FromInit = std::variant<Ok, Failure, CommandSuspended, CommandExited>;
using InitChannel = Channel<ToInit, FromInit>;

}  // namespace cordon
