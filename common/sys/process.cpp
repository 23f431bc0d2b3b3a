#include "common/sys/process.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {
namespace {

// Moves a descriptor above the numbers that the child's own will take.
int Lift(int fd, size_t above) { return Check(fcntl(fd, F_DUPFD_CLOEXEC, above), "duplicate a descriptor"); }

void DieWithParent(int pipe_to_parent) {
  Check(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie a child to its parent");
  pollfd parent{pipe_to_parent, 0, 0};
  if (poll(&parent, 1, 0) != 0) _exit(1);  // The parent went before the tie held.
}

void Become(const Program& program, char* const* argv, char* const* envp, int report) {
  const size_t count = program.descriptors.size();
  const int file =
      Lift(Check(open(program.path.c_str(), O_PATH | O_CLOEXEC), "open {}", program.path), count);
  std::vector<int> lifted;
  lifted.reserve(count);
  for (const int fd : program.descriptors) {
    lifted.push_back(Lift(fd == kDevNull ? open("/dev/null", O_RDWR | O_CLOEXEC) : fd, count));
  }

  if (program.prepare) program.prepare();
  if (program.dies_with_parent) DieWithParent(report);  // After prepare: a change of uid undoes it.

  for (int fd = 0; const int source : lifted) Check(dup2(source, fd++), "pass a descriptor");
  Check(close_range(static_cast<unsigned>(count), ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
  ResetSignals();
  fexecve(file, argv, envp);
  // A script's interpreter cannot reopen a descriptor that closes on exec.
  if (errno == ENOENT) execve(program.path.c_str(), argv, envp);
  Check(-1, "run {}", program.path);
}

}  // namespace

Process::Process(pid_t pid) : pid_(pid), pidfd_(OpenPidfd(pid)) {}

Process Process::Fork(int namespaces, const std::function<void()>& body, int cgroup) {
  clone_args how{.flags = static_cast<uint64_t>(namespaces) | (cgroup < 0 ? 0 : CLONE_INTO_CGROUP),
                 .exit_signal = SIGCHLD,
                 .cgroup = static_cast<uint64_t>(std::max(cgroup, 0))};
  const long pid = how.flags == 0 ? fork() : syscall(SYS_clone3, &how, sizeof how);
  if (Check(pid, "start a process") > 0) return Process(static_cast<pid_t>(pid));
  BestEffort(body);
  _exit(1);
}

Process::~Process() {
  if (pidfd_) BestEffort([this] { Kill(); });
}

int Process::Wait() {
  if (!status_) {
    int status = 0;
    Check(TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)), "wait for process {}", pid_);
    status_ = ShellStatus(status);
  }
  return *status_;
}

int Process::Kill() {
  SendSignal(*pidfd_, SIGKILL);
  return Wait();
}

Process Spawn(const Program& program) {
  std::vector<std::string> words = program.arguments;
  words.insert(words.begin(), program.title.empty() ? program.path : program.title);
  const auto argv = Pointers(words);
  const auto envp = Pointers(program.environment);

  Pipe failure = MakePipe();
  Process child = Process::Fork(
      program.namespaces,
      [&] {
        failure.read = {};
        const int report = Lift(*failure.write, program.descriptors.size());
        try {
          Become(program, argv.data(), envp.data(), report);
        } catch (const std::exception& error) {
          WriteAll(report, error.what(), "a child's error");
        }
      },
      program.cgroup);
  failure.write = {};
  // The child may have been stopped, or frozen with its cgroup.
  if (!AwaitReadable(*failure.read, After(std::chrono::minutes(1))))
    Fail(Code::kNoAnswer, "{} did not start in time", program.path);
  if (const auto message = ReadAll(*failure.read, "a child's error"); !message.empty()) throw Error(message);
  return child;
}

std::string OutputOf(Program program) {
  Pipe output = MakePipe();
  program.descriptors[STDOUT_FILENO] = program.descriptors[STDERR_FILENO] = *output.write;
  Process child = Spawn(program);
  output.write = {};
  std::string text = ReadAll(*output.read, program.path);
  if (const int status = child.Wait()) Fail("{} ended with status {}: {}", program.path, status, text);
  return text;
}

int ShellStatus(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Fd TryOpenPidfd(pid_t pid) { return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

Fd OpenPidfd(pid_t pid) { return Fd(Check(TryOpenPidfd(pid).Release(), "open process {}", pid)); }

ProcessState StateOf(pid_t pid) {
  std::array<char, 1024> status{};
  const Fd file(open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC));
  if (read(*file, status.data(), status.size() - 1) <= 0) return {};
  // Past the name, which may hold anything.
  const auto fields = Split(std::strrchr(status.data(), ')') + 2, ' ');
  const auto number = [&](size_t index) {
    return std::strtoull(std::string(fields.at(index)).c_str(), nullptr, 10);
  };
  if (fields.at(0) == "Z") return {};
  return {fields[0] == "R" || fields[0] == "D", number(11), number(19)};
}

void SendSignal(int pidfd, int signal) { syscall(SYS_pidfd_send_signal, pidfd, signal, nullptr, 0); }

void RaiseDescriptorLimit() {
  rlimit limit{};
  Check(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on open files");
  limit.rlim_cur = limit.rlim_max;
  Check(setrlimit(RLIMIT_NOFILE, &limit), "raise the limit on open files");
}

void ResetSignals() {
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void RequestShortTimeSlice() {
  // The kernel's own header for this clashes with glibc's.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t turn_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) < 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.turn_nanoseconds = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace cordon
