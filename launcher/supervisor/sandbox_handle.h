#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "common/protocol/init.h"
#include "launcher/shared/supervisor_protocol.h"
#include "launcher/supervisor/trace.h"

namespace cordon::launcher {

// The sandbox, as far as the descriptors from the monitor reach.
class SandboxHandle {
 public:
  SandboxHandle(Supervise settings, std::vector<Fd> fds);

  const Supervise& settings() const { return settings_; }
  SupervisorHandles& handles() { return handles_; }
  InitChannel& init() { return init_; }
  Trace& trace() { return trace_; }

  // Returns once the init has reached the gateway's port.
  void AwaitBoot();
  // Why the init's channel has closed, in the runtime's words. They are whole once the runtime has exited.
  Failure WhyItDied(std::string_view what_happened) const;
  std::string RuntimesWords() const;

  // None of its processes runs another instruction of its own, though they take a while to go.
  void Kill() const { WriteAll(*handles_.kill_sandbox, "1", "cgroup.kill"); }
  void Freeze(bool frozen) const { WriteAll(*handles_.freeze, frozen ? "1" : "0", "cgroup.freeze"); }

  uint64_t CpuMicroseconds() const;
  uint64_t MemoryInUse() const;
  bool RanOutOfMemory() const;
  // Bytes from the sandbox, and to it.
  std::pair<uint64_t, uint64_t> Traffic() const;
  size_t SandboxesOnHost() const;

 private:
  Supervise settings_;
  SupervisorHandles handles_;
  InitChannel init_;
  Trace trace_;
};

// The master side of the terminal that the runtime has sent to `listener`, once its init is running.
Fd ReceiveTerminal(int listener);
// The entries of an open folder, without . and .., up to `most`.
size_t CountEntries(int folder, size_t most);

}  // namespace cordon::launcher
