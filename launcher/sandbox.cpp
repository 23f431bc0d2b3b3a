#include "launcher/sandbox.h"

#include <grp.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "common/daemon.h"
#include "common/guest.h"
#include "common/text.h"
#include "launcher/mounts.h"
#include "launcher/oci_spec.h"
#include "launcher/rootfs.h"

namespace cordon::launcher {
namespace {

// Where the stage is, in runsc's mount namespace alone. The gofer's uid could not reach it under CORDON_DIR.
constexpr const char* kStage = "/run";
constexpr const char* kConsoleSocket = "console.sock";
constexpr const char* kLog = "runsc.log";

// Up to this release, runsc takes every network namespace of a new kernel for the host's (gvisor#10704).
constexpr unsigned kLastConfusedRunsc = 20240729;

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

void MountProc(const host::Runsc& runsc, uint64_t memory) {
  const fs::path stage = kStage;
  constexpr uint64_t kAttributes = kInert | MOUNT_ATTR_NOEXEC;
  AttachMount(*NewMount("proc", {}, kAttributes), "/proc");
  // The Sentry may mount a proc of its own only while one is here with nothing covered.
  AttachMount(*NewMount("proc", {}, kAttributes), stage / "proc");

  // runsc tells the guest whatever it reads here, and runtimes size their heaps by it.
  const uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  WriteFile(stage / "meminfo", fmt::format("MemTotal: {} kB\n", std::min(memory, installed) / kKiB));
  BindReadOnly(stage / "meminfo", "/proc/meminfo");
  if (runsc.date <= kLastConfusedRunsc) AttachMount(*NewMount("tmpfs", {}), "/proc/sys/net");
}

Bundle MountBundle(const SandboxParts& parts) {
  const fs::path stage = kStage;
  const fs::path scratch = stage / "scratch";
  AttachMount(parts.scratch, scratch);
  if (parts.workspace >= 0) AttachMount(parts.workspace, scratch / "work");

  Bundle bundle{stage / "root",
                {{stage / "sys", "/sys"},
                 {scratch / "tmp", "/tmp", true},
                 {scratch / "var-tmp", "/var/tmp", true},
                 {scratch / "home", guest::kHome, true},
                 {scratch / "work", guest::kWork, true}},
                parts.terminal};
  for (const auto& [target, mount] : parts.shown) {
    const fs::path source = stage / "shown" / std::to_string(bundle.mounts.size());
    AttachMount(mount, source);
    bundle.mounts.push_back({source, target});
  }
  return bundle;
}

// Runs in the child that becomes runsc, in its new mount and PID namespaces.
void Prepare(const Context& context, const SandboxParts& parts, int stage) {
  Check(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep the sandbox's mounts to itself");
  Check(setns(parts.network_namespace, CLONE_NEWNET), "enter the run's network namespace");
  Check(setgroups(0, nullptr), "drop root's groups");

  // First at a place that hides nothing we still need to read.
  const fs::path early = "/proc/fs";
  AttachMount(stage, early);
  BuildRootfs(early / "root", context.init);
  WriteFile(early / "root/etc/resolv.conf", "nameserver " + FormatIpv4(parts.resolver) + "\n");
  BuildSys(early / "sys", NarrowProcessors(parts.limits.cpus, parts.ids.sentry / 4));
  // The gofer makes mount points as itself.
  for (const char* folder : {"root", "root/home", "root/run", "root/var"}) {
    Check(chown((early / folder).c_str(), parts.ids.sentry, parts.ids.sentry), "hand over /{}", folder);
  }
  AttachMount(*Open(early, O_PATH), kStage);

  WriteFile(fs::path(kStage) / "config.json", OciSpec(MountBundle(parts), parts.limits, parts.ids));
  MountProc(context.runsc, parts.limits.memory);
  const rlimit none{};
  Check(setrlimit(RLIMIT_CORE, &none), "forbid core dumps");
}

std::vector<std::string> RunscArguments(const SandboxParts& parts) {
  std::vector<std::string> arguments = {
      fmt::format("--root={}/state", kStage),
      fmt::format("--panic-log={}/{}", kStage, kLog),
      "--platform=systrap",
      "--network=sandbox",
      "--overlay2=none",
      "--ignore-cgroups",  // It is already in ours.
      "run",
      fmt::format("--bundle={}", kStage),
      fmt::format("--pass-fd=3:{}", guest::kChannelFd),
  };
  if (parts.terminal) arguments.push_back(fmt::format("--console-socket={}/{}", kStage, kConsoleSocket));
  arguments.push_back(parts.id);
  return arguments;
}

}  // namespace

Sandbox::Sandbox(const Context& context, const SandboxParts& parts)
    : Sandbox(context, parts, MakeSocketPair()) {}

Sandbox::Sandbox(const Context& context, const SandboxParts& parts, std::pair<Fd, Fd> channel)
    : cgroup_(context.cgroups, "cordon-" + parts.id, SandboxLimits(parts.limits)),
      stage_(NewMount("tmpfs", {{"size", "4m"}, {"mode", "755"}})),
      console_listener_(parts.terminal ? Listen(fs::path(PathOf(*stage_)) / kConsoleSocket) : Fd()),
      init_(std::move(channel.first), "the sandbox", 4 * kKiB),
      runsc_(Start(context, parts, *channel.second)) {}

Process Sandbox::Start(const Context& context, const SandboxParts& parts, int init_channel) {
  const Fd log = Open(fs::path(PathOf(*stage_)) / kLog, O_WRONLY | O_CREAT | O_APPEND, 0600);
  return Spawn({.path = context.runsc.path,
                .arguments = RunscArguments(parts),
                .descriptors = {*log, *log, *log, init_channel},
                .namespaces = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS,
                .prepare = [&] {
                  cgroup_.Join();
                  Prepare(context, parts, *stage_);
                  LoadHostFilter(parts.setgid);  // Last: it forbids the calls that made the mounts.
                }});
}

Fd Sandbox::TakeTerminal() {
  std::vector<Fd> fds;
  std::array<char, 256> name{};
  if (AwaitReadable(*console_listener_, Clock::now())) ReceiveWithFds(*Accept(*console_listener_), name, fds);
  if (fds.empty()) Fail("runsc made no terminal");
  return std::move(fds.front());
}

std::string Sandbox::LastWords() {
  AwaitReadable(runsc_.fd(), Clock::now() + std::chrono::seconds(1));
  const std::string log = ReadFile(fs::path(PathOf(*stage_)) / kLog);
  return std::string(Split(Trim(log), '\n').front().substr(0, 500));
}

}  // namespace cordon::launcher
