#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "common/protocol/init.h"
#include "common/protocol/netplane.h"
#include "common/sys/poller.h"
#include "common/sys/process.h"
#include "launcher/host/cgroup.h"
#include "launcher/host/context.h"
#include "launcher/host/user_namespace.h"
#include "launcher/sandbox/stage.h"

namespace cordon::launcher {

// What must be known of a sandbox before it boots.
struct SandboxSpec {
  Limits limits;  // Only those on memory, processors, processes, descriptors and disk.
  std::string runtime = "gvisor";
  bool wants_trace = true;
  bool allows_setgid = false;
  bool has_image = false;
  bool runs_as_root = false;
  // If set, the sandbox starts empty, for Restore, and this is the checksum of the init that was saved.
  std::string init_checksum;
  std::optional<Extent> saved_init;  // Not for a warm one, which has the init that is installed.

  bool StartsEmpty() const { return !init_checksum.empty(); }
  // The host's uid for root inside, which the Sentry has too. With --root that is the agent's, so the agent's
  // files are root's.
  uid_t GuestRoot(const RunIds& ids) const { return runs_as_root ? ids.agent : ids.sentry; }
};
CORDON_FIELDS(SandboxSpec, limits, runtime, wants_trace, allows_setgid, has_image, runs_as_root,
              init_checksum)

// The streams to one init. Root hands them on unread.
struct Console {
  Fd init;
  Fd terminal_listener;  // The runtime sends the terminal's master side here,
  Fd terminal;           // unless we made the terminal.
};

// The streams of a sandbox that is booting.
struct BootStreams {
  Console console;
  Fd exit;              // Readable once every process of the sandbox has gone.
  Fd log;               // The runtime's own.
  Fd trace_listener;    // If the runtime reports what programs do.
  Fd terminal_signals;  // If it is restored: a byte for each signal that its terminal raises.
};

enum class Sharing : uint8_t {
  kExclusive,  // Nothing but the sandbox changes the folder, so the runtime may cache it.
  kShared,
};

struct SharedFolder {
  std::string in_guest;  // Where the init finds it.
  fs::path on_host;      // A mount that is made below this reaches the guest.
};

// The interface to a runtime: a sandbox with cordon-init in it, on the root at `stage`/root. It is killed
// when this is destroyed, or when this process dies.
class Sandbox : Immovable {
 public:
  // Starts the boot. Throws unless the administrator has listed the runtime.
  static std::unique_ptr<Sandbox> Boot(const Context& context, const Stage& stage, const std::string& id,
                                       const SandboxSpec& spec, const RunIdentity& identity);
  virtual ~Sandbox() = default;

  virtual BootStreams TakeBootStreams() = 0;
  virtual GuestConfinement confinement() const = 0;
  // For one that is to be restored, and so has no init to answer.
  virtual void AwaitCreation() = 0;
  // Once the init has answered, or that has returned. Returns which processes must never execute a program
  // from now on, if any.
  virtual std::optional<ArmTripwire> FinishBoot() = 0;

  virtual SharedFolder Share(int mount, const std::string& name, Sharing sharing) = 0;
  // Whether it opens each folder on the way to a file, so that holding back those opens guards all below.
  virtual bool OpensWhatItWalks() const = 0;

  // Starts a second init inside, for a command that needs a terminal.
  virtual Console OpenConsole() = 0;

  // Each of these starts a process of the runtime's, whose status tells how it went. One at a time.
  // `folder` is a mount in which the runtime's uid owns the files.
  virtual Process StopPrograms() = 0;
  virtual Process Save(int folder, int errors) = 0;
  virtual Process ContinuePrograms() = 0;
  virtual Process Restore(int folder) = 0;
  // Gives a detached init this channel, or else the one of the BootStreams.
  virtual Process Reconnect(Fd channel) = 0;
  // What a sandbox must have in order to restore what this one saves. Empty if it cannot save.
  virtual std::string SavedFormat() const = 0;
  virtual bool KeepsConnectionsWhenSaving() const = 0;
  virtual Fd OpenInitProgram() const = 0;

  // The host's processes that it consists of.
  virtual const Cgroup& cgroup() const = 0;
  // Those of them that it cannot work without, once it has booted.
  virtual const std::vector<pid_t>& vital_processes() const = 0;
  // The part of them to freeze, so that it is idle at no cost.
  virtual Cgroup::Part part_to_freeze() const = 0;
  // Once it has booted, and before the first freeze. It takes some milliseconds the first time.
  virtual void PrepareToFreeze() = 0;
  void Freeze(bool frozen) const { cgroup().Freeze(part_to_freeze(), frozen); }
  bool IsFrozen() const { return cgroup().IsFrozen(part_to_freeze()); }
  virtual void Kill() = 0;

  // Reaps its processes as they end.
  virtual void Watch(Poller& poller) = 0;
  virtual bool HasExited() const = 0;
};

}  // namespace cordon::launcher
