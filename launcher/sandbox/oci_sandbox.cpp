#include <grp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <list>
#include <map>

#include "common/policy/guest.h"
#include "common/sys/checksum.h"
#include "common/sys/process.h"
#include "common/sys/unix_socket.h"
#include "launcher/host/apparmor.h"
#include "launcher/host/mounts.h"
#include "launcher/sandbox/oci_spec.h"
#include "launcher/sandbox/rootfs.h"
#include "launcher/sandbox/runtime.h"
#include "launcher/sandbox/sandbox.h"
#include "launcher/sandbox/trace_config.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxConsoles = 256;
constexpr std::chrono::seconds kCreationLimit{60};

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

void TakeTerminal(int slave) { Check(setsid() | ioctl(slave, TIOCSCTTY, 0), "take the terminal"); }

// 0 if the process has gone.
ino_t NamespaceOf(pid_t pid, const char* kind) {
  struct stat status{};
  return stat(fmt::format("/proc/{}/ns/{}", pid, kind).c_str(), &status) == 0 ? status.st_ino : 0;
}

// gVisor reports a program with all its arguments and variables, and drops a report that is larger than its
// socket's buffer. Only root can make that large enough for the longest command line.
void EnlargeTraceBuffer(pid_t sentry) {
  const Fd process = OpenPidfd(sentry);
  for (const auto& [name, type, inode] : ListFolder(*Open(fmt::format("/proc/{}/fd", sentry), O_PATH))) {
    const Fd copy(static_cast<int>(syscall(SYS_pidfd_getfd, *process, std::stoi(name), 0)));
    int socket_type = 0;
    socklen_t size = sizeof socket_type;
    if (getsockopt(*copy, SOL_SOCKET, SO_TYPE, &socket_type, &size) < 0 || socket_type != SOCK_SEQPACKET)
      continue;
    const int room = 3 * kMiB;
    Check(setsockopt(*copy, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room), "enlarge the trace's buffer");
  }
}

// An OCI runtime that runs in the foreground. It is the first process of a PID namespace, and dies with us.
// So the kernel itself ends every part of the sandbox, and drops every mount, when either of us goes.
//
// It listens to the sandbox for as long as that lives, so it is root only in the run's user namespace.
class OciSandbox final : public Sandbox {
 public:
  OciSandbox(const Context& context, const Stage& stage, std::string id, SandboxSpec spec,
             const RunIdentity& identity)
      : instance_(&context.instance),
        stage_(&stage),
        identity_(&identity),
        id_(std::move(id)),
        spec_(std::move(spec)),
        runtime_(Runtime::Named(context, spec_.runtime)),
        cgroup_(context.cgroups, "cordon-" + id_, SandboxLimits(spec_.limits), !runtime_->SharesKernel()) {
    const fs::path init = context.programs / "cordon-init";
    spec_.StartsEmpty() ? CopyInit(init) : BindReadOnly(init, stage / "init");
    WriteFile(stage / "config.json", OciSpec(spec_, identity.ids, runtime_->SharesKernel()));
    MakeFolder(stage / "state", 0700);
    streams_.log = Open(stage / "runtime.log", O_RDONLY | O_CREAT, 0600);
    log_ = Open(stage / "runtime.log", O_WRONLY | O_APPEND);
    for (const char* name : {"state", "runtime.log"}) HandToRuntime(name);
    if (spec_.wants_trace && !runtime_->SharesKernel()) {
      streams_.trace_listener = Listen(stage / "trace.sock", std::nullopt, SOCK_SEQPACKET);
      HandToRuntime("trace.sock");
      WriteFile(stage / "trace.json", TraceConfig(fmt::format("{}/trace.sock", Stage::kInRuntime)));
    }
    const auto enter = [&] {
      Check(setns(*identity.network_namespace, CLONE_NEWNET), "enter the run's network namespace");
      EnterStage(stage, spec_.limits.memory, NarrowProcessors(spec_.limits.cpus, spread_));
      runtime_->PrepareMounts();
      EnterAsRoot(*identity.user_namespace);
      Check(unshare(CLONE_NEWNS), "make a mount namespace that the runtime may change");
    };
    const std::string bundle = fmt::format("--bundle={}", Stage::kInRuntime);
    streams_.console = MakeConsole();
    if (spec_.StartsEmpty()) {
      CreateEmpty(init, bundle, enter);
    } else {
      const Fd channel = std::move(inits_end_);
      processes_.push_back(StartFirst(RuntimeCommand("run", {bundle, ConsoleFlag()}, *channel), enter));
    }
    streams_.exit = Duplicate(processes_.front().fd());
  }

  // A PID namespace ends only when every other process in it has been reaped.
  ~OciSandbox() override {
    creation_.reset();
    while (!processes_.empty()) processes_.pop_back();
  }

  BootStreams TakeBootStreams() override { return std::move(streams_); }

  GuestConfinement confinement() const override {
    if (spec_.runs_as_root) return GuestConfinement::kRoot;
    if (!runtime_->SharesKernel()) return GuestConfinement::kNamespaces;
    return spec_.allows_setgid ? GuestConfinement::kFullWithSetgid : GuestConfinement::kFull;
  }

  void AwaitCreation() override {
    if (!AwaitReadable(creation_->fd(), After(kCreationLimit)) || creation_->Wait() != 0)
      Fail(Code::kSandboxFailed, "the runtime did not make a sandbox to restore into");
    creation_.reset();
  }

  std::optional<ArmTripwire> FinishBoot() override {
    // The runtime, the gofer and the Sentry each have a mount namespace, in which theirs is the first
    // process. Processes are told apart by what the kernel says of them, as they choose their own titles.
    std::map<ino_t, pid_t> firsts;
    const auto processes = cgroup_.Processes();
    const auto age = [](pid_t pid) { return std::pair(BirthOf(pid), pid); };
    for (const pid_t pid : processes) {
      const auto [first, is_new] = firsts.try_emplace(NamespaceOf(pid, "mnt"), pid);
      if (!is_new && age(pid) < age(first->second)) first->second = pid;
    }
    firsts.erase(0);
    for (const auto& [mount_namespace, pid] : firsts) vital_.push_back(pid);
    if (runtime_->SharesKernel()) return std::nullopt;

    const auto sentry = std::ranges::find_if(vital_, [&](pid_t pid) {
      return pid != processes_.front().pid() &&
             NamespaceOf(pid, "net") == StatusOf(*identity_->network_namespace).st_ino;
    });
    if (sentry == vital_.end()) Fail(Code::kSandboxFailed, "the sandbox has no Sentry");
    sentry_to_move_ = *sentry;
    ShowMountsTo(*sentry);
    if (spec_.wants_trace) EnlargeTraceBuffer(*sentry);
    return ArmTripwire{spec_.GuestRoot(identity_->ids), cgroup_.id()};
  }

  SharedFolder Share(int mount, const std::string& name, Sharing sharing) override {
    const bool is_exclusive = sharing == Sharing::kExclusive;
    SharedFolder folder{fs::path(is_exclusive ? guest::kOwnMounts : guest::kSharedMounts) / name,
                        *stage_ / (is_exclusive ? "own" : "shared") / name};
    AttachMount(mount, folder.on_host);
    return folder;
  }

  bool OpensWhatItWalks() const override { return !runtime_->SharesKernel(); }

  Console OpenConsole() override {
    if (processes_.size() > kMaxConsoles) Fail("{} commands already have a terminal in it", kMaxConsoles);
    WriteFile(*stage_ / "process.json", OciProcess(spec_));
    Console console = MakeConsole();
    const Fd channel = std::move(inits_end_);
    Program program = RuntimeCommand(
        "exec", {fmt::format("--process={}/process.json", Stage::kInRuntime), ConsoleFlag()}, *channel);
    // `runsc exec` makes no terminal. It takes its own, and passes on the signals that come from that.
    const Fd slave = runtime_->SharesKernel() ? Fd() : MakeTerminal(console.terminal);
    if (slave) {
      program.descriptors = {*slave, *slave, *slave, *channel};
      program.prepare = [&] { TakeTerminal(*slave); };
    }
    processes_.push_back(StartBeside(std::move(program)));
    return console;
  }

  Process StopPrograms() override { return StartBeside(RuntimeCommand("pause", {}, -1)); }
  Process ContinuePrograms() override { return StartBeside(RuntimeCommand("resume", {}, -1)); }

  Process Save(int folder, int errors) override {
    Program program = RuntimeCommand(
        "checkpoint", {"--leave-running", "--compression=none", "--image-path=" + PathOf(3)}, folder);
    program.descriptors[STDERR_FILENO] = errors;
    return StartBeside(std::move(program));
  }

  Process Restore(int folder) override {
    return StartBeside(RuntimeCommand(
        "restore", {"--detach", fmt::format("--bundle={}", Stage::kInRuntime), "--image-path=" + PathOf(3)},
        folder));
  }

  Process Reconnect(Fd channel) override {
    if (!channel) channel = std::move(inits_end_);
    WriteFile(*stage_ / "reconnect.json", OciProcess(spec_, "reconnect"));
    Program program =
        RuntimeCommand("exec", {fmt::format("--process={}/reconnect.json", Stage::kInRuntime)}, *channel);
    program.descriptors[STDOUT_FILENO] = program.descriptors[STDERR_FILENO] = kDevNull;
    return StartBeside(std::move(program));
  }

  std::string SavedFormat() const override { return runtime_->SavedFormat(); }
  bool KeepsConnectionsWhenSaving() const override { return runtime_->KeepsConnectionsWhenSaving(); }
  Fd OpenInitProgram() const override { return Open(*stage_ / "init", O_RDONLY); }

  const Cgroup& cgroup() const override { return cgroup_; }
  const std::vector<pid_t>& vital_processes() const override { return vital_; }

  // Only the Sentry, which is all that an idle sandbox runs. Freezing a stub would cancel the seccomp
  // notification with which it answers the Sentry, and its program would crash.
  Cgroup::Part part_to_freeze() const override {
    return runtime_->SharesKernel() ? Cgroup::Part::kAll : Cgroup::Part::kInner;
  }
  void PrepareToFreeze() override {
    if (sentry_to_move_) cgroup_.MoveToInner(*std::exchange(sentry_to_move_, {}));
  }

  void Kill() override { cgroup_.Kill(); }

  void Watch(Poller& poller) override {
    for (auto process = processes_.begin(); process != processes_.end(); ++process)
      poller.OnReadable(process->fd(), [this, process] { processes_.erase(process); });
  }

  bool HasExited() const override { return processes_.empty(); }

 private:
  void HandToRuntime(const std::string& name) const {
    const uid_t runtime = identity_->ids.runtime;
    Check(chown((*stage_ / name).c_str(), runtime, runtime), "hand {} to the runtime", name);
  }

  // The kernel keeps a mount point from being renamed or removed only by those who have it in their own mount
  // namespace, and the Sentry works on the folders from outside theirs.
  void ShowMountsTo(pid_t sentry) const {
    const Fd its_namespace = Open(fmt::format("/proc/{}/ns/mnt", sentry), O_RDONLY);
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

  // It is made first and filled later, so that no program of its runs before all guards are in place. Neither
  // step lasts, so a keeper holds the namespaces. A restored Sentry loses the signals of its terminal, so the
  // keeper has that too, and reports them.
  void CreateEmpty(const fs::path& keeper, const std::string& bundle, const std::function<void()>& enter) {
    Fd master;
    const Fd slave = MakeTerminal(master);
    std::array<char, 1> byte{};
    Check(SendWithFds(*Connect(*stage_ / ConsoleSocket()), byte, std::array{*master}),
          "pass on the terminal");
    Pipe signals = MakePipe();
    streams_.terminal_signals = std::move(signals.read);
    processes_.push_back(StartFirst({.path = keeper,
                                     .arguments = {"keep"},
                                     .descriptors = {*slave, *signals.write, *log_},
                                     .prepare = [&] { TakeTerminal(*slave); }},
                                    enter));
    Program create = RuntimeCommand("create", {bundle}, -1);
    create.descriptors = {*slave, *slave, *slave};
    creation_.emplace(StartBeside(std::move(create)));
  }

  // The programs have it mapped, so it must be the very same, whatever release is installed now. Only the
  // sandbox ever runs it.
  void CopyInit(const fs::path& installed) const {
    const std::string program = spec_.saved_init ? TextOf(*spec_.saved_init) : ReadFile(installed);
    if (Checksum(program) != spec_.init_checksum)
      Fail(Code::kConflict, "the init's program has just changed");
    WriteFile(*stage_ / "init", program, 0755);
  }

  std::string ConsoleSocket() const { return fmt::format("console-{}.sock", consoles_ % 1000); }
  std::string ConsoleFlag() const {
    return fmt::format("--console-socket={}/{}", Stage::kInRuntime, ConsoleSocket());
  }

  // Sets `inits_end_`.
  Console MakeConsole() {
    ++consoles_;
    Console console{.terminal_listener = Listen(*stage_ / ConsoleSocket())};
    std::tie(console.init, inits_end_) = MakeSocketPair();
    HandToRuntime(ConsoleSocket());
    return console;
  }

  // Returns the slave side.
  Fd MakeTerminal(Fd& master) const {
    master = Open("/dev/ptmx", O_RDWR | O_NOCTTY);
    Check(unlockpt(*master), "make a terminal");
    Fd slave(Check(ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "make a terminal"));
    Check(fchown(*slave, identity_->ids.runtime, identity_->ids.runtime), "hand the terminal to the runtime");
    return slave;
  }

  // `passed` becomes its descriptor 3.
  Program RuntimeCommand(const std::string& verb, const std::vector<std::string>& flags, int passed) const {
    auto arguments =
        runtime_->Arguments(verb, spec_.limits.memory, static_cast<bool>(streams_.trace_listener));
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    arguments.push_back(id_);
    return {
        .path = runtime_->program(), .arguments = arguments, .descriptors = {kDevNull, *log_, *log_, passed}};
  }

  // `enter` runs in the child, and must leave it in the run's namespaces and without privilege on the host.
  Process Start(Program program, const std::function<void()>& enter) const {
    program.cgroup = cgroup_.fd();
    program.prepare = [&, first = std::move(program.prepare)] {
      cgroup_.Join();
      if (!runtime_->SharesKernel()) RequestAppArmorProfile(*instance_, "cordon-runsc");
      if (first) first();
      const std::vector<gid_t> groups = runtime_->Groups();
      Check(setgroups(groups.size(), groups.data()), "drop root's groups");
      const rlimit none{};
      Check(setrlimit(RLIMIT_CORE, &none), "forbid core dumps");
      enter();
      runtime_->Confine(spec_.allows_setgid);  // Last: it forbids the calls that made the mounts.
    };
    return Spawn(program);
  }

  Process StartFirst(Program program, const std::function<void()>& enter) const {
    program.namespaces = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS;
    return Start(std::move(program), enter);
  }

  Process StartBeside(Program program) {
    if (HasExited()) Fail(Code::kSandboxFailed, "the sandbox has died");
    // A PID namespace is entered only by a process's children.
    const Fd first = Duplicate(processes_.front().fd());
    const Fd own = Open("/proc/self/ns/pid", O_RDONLY);
    Check(setns(*first, CLONE_NEWPID), "enter the runtime's PID namespace");
    const OnExit go_back([&] {
      if (setns(*own, CLONE_NEWPID) < 0) std::abort();
    });
    Freeze(false);  // The child needs the sandbox awake.
    return Start(std::move(program), [&] {
      NarrowProcessors(spec_.limits.cpus, spread_);
      Check(setns(*first, CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
            "enter the runtime's namespaces");
      EnterAsRoot(*identity_->user_namespace);
    });
  }

  const Instance* instance_;
  const Stage* stage_;
  const RunIdentity* identity_;
  std::string id_;
  SandboxSpec spec_;
  std::unique_ptr<Runtime> runtime_;
  Cgroup cgroup_;
  unsigned spread_ = getpid();
  unsigned consoles_ = 0;
  BootStreams streams_;
  Fd log_;
  Fd inits_end_;  // Of the latest channel, until an init has it.
  std::optional<Process> creation_;
  std::list<Process> processes_;  // The runtime is first, and is the last to end.
  std::vector<pid_t> vital_;
  std::optional<pid_t> sentry_to_move_;
};

}  // namespace

std::unique_ptr<Sandbox> Sandbox::Boot(const Context& context, const Stage& stage, const std::string& id,
                                       const SandboxSpec& spec, const RunIdentity& identity) {
  return std::make_unique<OciSandbox>(context, stage, id, spec, identity);
}

}  // namespace cordon::launcher
