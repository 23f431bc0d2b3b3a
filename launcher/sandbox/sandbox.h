#pragma once

#include "common/protocol/channel.h"
#include "common/sys/process.h"
#include "launcher/host/cgroup.h"
#include "launcher/host/context.h"
#include "launcher/sandbox/runtime.h"
#include "launcher/sandbox/stage.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

// What must be known of a sandbox before it boots.
struct Shape {
  Limits limits;
  std::string runtime = "gvisor";
  bool traced = true;
  bool allows_setgid = false;
  bool has_image = false;

  // Whether a sandbox that was booted ahead will do.
  bool IsUsual() const;
};

// An init that has a terminal of its own.
struct Console {
  Process runtime;
  Channel init;
  Fd listener;
  Fd master;  // If we made the terminal, and not the runtime.

  // The master side, once the init is running.
  Fd TakeTerminal();
};

// A sandbox with cordon-init running in it, on the root at `stage`/root.
//
// The runtime is the first process of a PID namespace, and dies with us. So the kernel itself ends every part
// of the sandbox, and drops every mount, when either of us goes.
class Sandbox : Immovable {
 public:
  Sandbox(const Context& context, const Stage& stage, std::string id, Shape shape, const RunIds& ids,
          int network_namespace);

  const Runtime& runtime() const { return *runtime_; }
  const Cgroup& cgroup() const { return cgroup_; }
  Console& console() { return console_; }
  Channel& init() { return console_.init; }

  // The kernel keeps a mount point from being renamed or removed only by those who have it in their own mount
  // namespace, and the Sentry works on the folders from outside theirs. Call it once the sandbox has booted.
  void ShowMountsToSentry() const;
  // Starts a second init inside, for a command that needs a terminal.
  Console AddConsole();
  // Why it stopped by itself, in the runtime's words.
  std::string LastWords();

 private:
  Console Boot(const Context& context, const RunIds& ids, int network_namespace);
  Console Start(const std::string& verb, std::string what, int namespaces,
                const std::function<void()>& prepare);

  const Stage* stage_;
  std::string id_;
  Shape shape_;
  std::unique_ptr<Runtime> runtime_;
  Cgroup cgroup_;
  unsigned consoles_ = 0;
  Console console_;
};

}  // namespace cordon::launcher
