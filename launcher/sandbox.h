#pragma once

#include "common/channel.h"
#include "common/process.h"
#include "launcher/cgroup.h"
#include "launcher/context.h"
#include "launcher/host_filter.h"
#include "launcher/ids.h"

namespace cordon::launcher {

// What a sandbox is made of. The descriptors are borrowed.
struct SandboxParts {
  std::string id;
  Limits limits;
  RunIds ids;
  int network_namespace;
  int scratch;
  int workspace;                                   // Negative: /work is on the scratch disk.
  std::vector<std::pair<std::string, int>> shown;  // Target, and read-only mount.
  SetgidChmod setgid;
  bool terminal;
  Ipv4 resolver;
};

// A gVisor sandbox with cordon-init running in it.
//
// runsc is the first process of a PID namespace, and dies with us. So the kernel itself ends every part of
// the sandbox, and drops every mount, when either of us goes.
class Sandbox {
 public:
  Sandbox(const Context& context, const SandboxParts& parts);

  Channel& init() { return init_; }
  const Cgroup& cgroup() const { return cgroup_; }
  // The master side, once the sandbox has booted.
  Fd TakeTerminal();

  // Returns when all of its processes are gone.
  void Kill() { runsc_.Kill(); }
  // Why it stopped by itself, in runsc's words.
  std::string LastWords();

 private:
  Sandbox(const Context& context, const SandboxParts& parts, std::pair<Fd, Fd> channel);
  Process Start(const Context& context, const SandboxParts& parts, int init_channel);

  Cgroup cgroup_;
  Fd stage_;  // A small tmpfs with the bundle and runsc's state.
  Fd console_listener_;
  Channel init_;
  Process runsc_;
};

}  // namespace cordon::launcher
