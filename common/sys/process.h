#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "common/sys/fd.h"

namespace cordon {

inline constexpr const char* kSystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// Owns a child process, and kills it when destroyed.
class Process {
 public:
  // Runs `body` in a child that has the given new namespaces (CLONE_NEW…).
  static Process Fork(int namespaces, const std::function<void()>& body, int cgroup = -1);

  // Takes over a child that was started in another way.
  static Process Adopt(pid_t pid) { return Process(pid); }

  Process(Process&&) = default;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // Readable once the process has ended.
  int fd() const { return *pidfd_; }

  // Both return the status as a shell would report it.
  int Wait();
  int Kill();
  // Lets the process outlive this object.
  void Detach() { pidfd_ = {}; }

 private:
  explicit Process(pid_t pid);

  pid_t pid_;
  Fd pidfd_;
  std::optional<int> status_;
};

inline constexpr int kDevNull = -1;

struct Program {
  std::string path;
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string title;  // Its argv[0], if not the path.
  // The child's descriptors, from 0 up. It inherits no others.
  std::vector<int> descriptors = {kDevNull, kDevNull, kDevNull};
  int namespaces = 0;
  int cgroup = -1;  // A version 2 group to start in, which is much quicker than moving there.
  bool dies_with_parent = true;
  // Runs in the child. The program is already open, so this may hide it or give up the right to reach it.
  std::function<void()> prepare;
};

// Returns once the program is running, or throws what went wrong in the child.
Process Spawn(const Program& program);

// Runs a program to its end and returns what it printed. Throws if it fails.
std::string OutputOf(Program program);

int ShellStatus(int wait_status);
Fd OpenPidfd(pid_t pid);
// No descriptor if the process has gone.
Fd TryOpenPidfd(pid_t pid);
// All is zero for one that has ended.
struct ProcessState {
  bool is_active = false;  // Running, or waiting for a processor or a disk.
  uint64_t user_ticks = 0;
  uint64_t birth = 0;  // In ticks since boot.
};
ProcessState StateOf(pid_t pid);
inline uint64_t BirthOf(pid_t pid) { return StateOf(pid).birth; }
void SendSignal(int pidfd, int signal);
// As far as we may. A walk holds a descriptor for each level of a tree.
void RaiseDescriptorLimit();

// Undoes what exec keeps: blocked and ignored signals.
void ResetSignals();
// A null-terminated view, as exec takes it.
std::vector<char*> Pointers(const std::vector<std::string>& strings);

// For a process that works briefly between waits, so that it is not queued behind a busy sandbox. It gets no
// more of the processor in all. Kernels before 6.12 ignore it.
void RequestShortTimeSlice();

}  // namespace cordon
