#include "launcher/sandbox/sandbox.h"

#include <grp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/host/daemon.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"
#include "launcher/sandbox/oci_spec.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {
namespace {

CgroupLimits SandboxLimits(const Limits& limits) {
  // Reaching pids.max would panic the Sentry, so RLIMIT_NPROC inside must always come first.
  const uint64_t own_tasks = 200 + (4 * sysconf(_SC_NPROCESSORS_ONLN));
  return {limits.memory,
          (2 * limits.pids) + own_tasks + (limits.pids * std::min(8L, sysconf(_SC_NPROCESSORS_ONLN))),
          limits.cpus};
}

// Programs size their thread pools by the processors that they see. Returns that number.
int NarrowProcessors(std::optional<double> cpus, unsigned spread) {
  cpu_set_t set;
  Check(sched_getaffinity(0, sizeof set, &set), "read the processor set");
  std::vector<int> available;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) available.push_back(cpu);
  }
  const size_t wanted =
      cpus ? std::min(static_cast<size_t>(std::ceil(*cpus)), available.size()) : available.size();
  CPU_ZERO(&set);
  for (size_t i = 0; i < wanted; ++i) CPU_SET(available[((spread * wanted) + i) % available.size()], &set);
  Check(sched_setaffinity(0, sizeof set, &set), "narrow the processor set");
  return static_cast<int>(wanted);
}

// Runs in the child that becomes the runtime, in its new mount and PID namespaces.
void EnterStage(const Stage& stage, uint64_t memory, int processors) {
  Check(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep the sandbox's mounts to itself");
  BuildSys(stage / "sys", processors);
  const uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  WriteFile(stage / "meminfo", fmt::format("MemTotal: {} kB\n", std::min(memory, installed) / kKiB));
  BindReadOnly(stage / "root", stage / "root");
  AttachMount(*CloneMount(*Open(stage / "own", O_PATH), "the sandbox's folders"),
              stage / "root" / fs::path(guest::kOwnMounts).relative_path());
  AttachMount(*CloneMount(*Open(stage.path(), O_PATH), "the stage"), Stage::kInRuntime);

  constexpr uint64_t kAttributes = kInert | MOUNT_ATTR_NOEXEC;
  AttachMount(*NewMount("proc", {}, kAttributes), "/proc");
  // The sandbox may mount a proc of its own only while one is here with nothing covered.
  AttachMount(*NewMount("proc", {}, kAttributes), fs::path(Stage::kInRuntime) / "proc");
}

}  // namespace

bool Shape::IsUsual() const {
  const auto key = [](const Shape& shape) {
    const Limits& of = shape.limits;
    return std::tie(of.memory, of.cpus, of.pids, of.descriptors, of.disk, shape.runtime, shape.traced,
                    shape.allows_setgid, shape.has_image);
  };
  return key(*this) == key(Shape());
}

Fd Console::TakeTerminal() {
  if (master) return std::move(master);
  std::vector<Fd> fds;
  std::array<char, 256> name{};
  if (AwaitReadable(*listener, Clock::now())) ReceiveWithFds(*Accept(*listener), name, fds);
  if (fds.empty()) Fail("the runtime made no terminal");
  return std::move(fds.front());
}

Sandbox::Sandbox(const Context& context, const Stage& stage, std::string id, Shape shape, const RunIds& ids,
                 int network_namespace)
    : stage_(&stage),
      id_(std::move(id)),
      shape_(std::move(shape)),
      runtime_(Runtime::Named(context, shape_.runtime)),
      cgroup_(context.cgroups, "cordon-" + id_, SandboxLimits(shape_.limits)),
      console_(Boot(context, ids, network_namespace)) {}

Console Sandbox::Boot(const Context& context, const RunIds& ids, int network_namespace) {
  BindReadOnly(context.init, *stage_ / "init");
  WriteFile(*stage_ / "config.json", OciSpec(shape_.limits, ids, runtime_->SharesKernel()));
  return Start("run", fmt::format("--bundle={}", Stage::kInRuntime),
               CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS, [&] {
                 Check(setns(network_namespace, CLONE_NEWNET), "enter the run's network namespace");
                 EnterStage(*stage_, shape_.limits.memory,
                            NarrowProcessors(shape_.limits.cpus, ids.sentry / 4));
                 runtime_->PrepareMounts();
               });
}

void Sandbox::ShowMountsToSentry() const {
  const auto processes = cgroup_.Processes();
  const auto sentry = std::ranges::find_if(processes, [](pid_t pid) {
    const Fd title(open(fmt::format("/proc/{}/cmdline", pid).c_str(), O_RDONLY | O_CLOEXEC));
    return title && ReadAll(*title, "a process's title").starts_with("runsc-sandbox");
  });
  if (sentry == processes.end()) Fail("the sandbox has no Sentry");
  const Fd its_namespace = Open(fmt::format("/proc/{}/ns/mnt", *sentry), O_RDONLY);
  for (const char* name : {"own", "shared"}) {
    const Fd copy = CloneMount(*Open(*stage_ / name, O_PATH), name);
    mount_attr follower{.propagation = MS_SLAVE};
    Check(mount_setattr(*copy, "", AT_EMPTY_PATH | AT_RECURSIVE, &follower, sizeof follower),
          "copy the sandbox's mounts");
    // On top of its root, where its own paths do not lead.
    InMountNamespace(*its_namespace, [&] {
      Check(move_mount(*copy, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH), "show the Sentry its mounts");
    });
  }
}

Console Sandbox::AddConsole() {
  WriteFile(*stage_ / "process.json", OciProcess(shape_.limits));
  // A PID namespace is entered only by a process's children.
  const Fd own = Open("/proc/self/ns/pid", O_RDONLY);
  Check(setns(console_.runtime.fd(), CLONE_NEWPID), "enter the runtime's PID namespace");
  const OnExit go_back([&] {
    if (setns(*own, CLONE_NEWPID) < 0) std::abort();
  });
  const Fd runtime = Duplicate(console_.runtime.fd());
  return Start("exec", fmt::format("--process={}/process.json", Stage::kInRuntime), 0, [&] {
    Check(setns(*runtime, CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
          "enter the runtime's namespaces");
  });
}

Console Sandbox::Start(const std::string& verb, std::string what, int namespaces,
                       const std::function<void()>& prepare) {
  const std::string socket = fmt::format("console-{}.sock", consoles_++ % 1000);
  Fd listener = Listen(*stage_ / socket);
  auto arguments = runtime_->Arguments(verb, shape_.limits.memory, shape_.traced && verb == "run");
  arguments.insert(arguments.end(),
                   {std::move(what), fmt::format("--console-socket={}/{}", Stage::kInRuntime, socket), id_});
  auto [ours, theirs] = MakeSocketPair();
  const Fd log = Open(*stage_ / "runtime.log", O_WRONLY | O_CREAT | O_APPEND, 0600);
  // `runsc exec` makes no terminal. It takes its own, and passes on the signals that come from that.
  Fd master = verb == "exec" && !runtime_->SharesKernel() ? Open("/dev/ptmx", O_RDWR | O_NOCTTY) : Fd();
  const Fd slave(master
                     ? Check(unlockpt(*master) | ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                             "make a terminal")
                     : -1);
  const int output = slave ? *slave : *log;
  Process started =
      Spawn({.path = runtime_->program(),
             .arguments = arguments,
             .descriptors = {*slave, output, output, *theirs},
             .namespaces = namespaces,
             .cgroup = cgroup_.fd(),
             .prepare = [&] {
               cgroup_.Join();
               if (slave) Check(setsid() | ioctl(*slave, TIOCSCTTY, 0), "take the terminal");
               Check(setgroups(0, nullptr), "drop root's groups");
               const rlimit none{};
               Check(setrlimit(RLIMIT_CORE, &none), "forbid core dumps");
               prepare();
               runtime_->Confine(shape_.allows_setgid);  // Last: it forbids the calls that made the mounts.
             }});
  return {
      std::move(started), {std::move(ours), "the sandbox", 4 * kKiB}, std::move(listener), std::move(master)};
}

std::string Sandbox::LastWords() {
  AwaitReadable(console_.runtime.fd(), Clock::now() + std::chrono::seconds(1));
  const std::string log = ReadFile(*stage_ / "runtime.log");
  return std::string(Split(Trim(log), '\n').front().substr(0, 500));
}

}  // namespace cordon::launcher
