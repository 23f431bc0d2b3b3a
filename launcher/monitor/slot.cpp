#include "launcher/monitor/slot.h"

#include <unistd.h>

#include "common/policy/guest.h"
#include "launcher/host/inspector.h"
#include "launcher/host/mounts.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {
namespace {

// The supervisor gives up on a boot before this, and says why.
constexpr std::chrono::seconds kBootLimit{70};

}  // namespace

Slot::Slot(const Context& context, const Blueprint& blueprint, Submission* submission)
    : registration(context),
      network(context.instance, {registration.id(), blueprint.spec.StartsEmpty()}, identity),
      stage(context.instance),
      inspector_program(Inspector::OpenProgram(context.programs)) {
  // With version 1 of cgroups, a session is scheduled beside each sandbox. If all monitors and supervisors
  // shared one, a hundred sandboxes would starve them.
  setsid();
  const SandboxSpec& spec = blueprint.spec;
  const auto make_scratch = [&] {
    scratch.emplace(context, spec.limits.disk, identity.ids, stage / "scratch");
  };
  BuildRoot(context.instance, blueprint);
  if (!spec.StartsEmpty()) WriteResolvConf();
  if (spec.runs_as_root) make_scratch();  // The runtime keeps root's files there.
  sandbox = Sandbox::Boot(context, stage, registration.id(), spec, identity);
  // The rest is made while it boots.
  gateway.emplace(context, registration.id(), identity.ids.gateway);
  StartSupervising(context, spec, submission);
  if (!scratch) make_scratch();

  // A mount that is made while the runtime copies its own could miss them.
  if (spec.StartsEmpty()) sandbox->AwaitCreation();
  supervisor->channel.Expect<Ok>(nullptr, After(kBootLimit));
  if (const auto tripwire = sandbox->FinishBoot()) network.Arm(*tripwire);
  for (const auto& [name, target] : guest::kOwnFolders) {
    // Only the writable root can hold the files of every user.
    if (spec.runs_as_root && std::string_view(name).ends_with("tmp")) continue;
    const Fd mount = CloneMount(*Open(scratch->path() / name, O_PATH), name);
    placements.push_back({sandbox->Share(*mount, name, Sharing::kExclusive).in_guest, target});
  }
  RequestShortTimeSlice();  // Only now, or the sandbox would inherit it.
}

// The sandbox goes first, so that the agent never runs without its supervisor or its gateway.
Slot::~Slot() { sandbox.reset(); }

void Slot::StartSupervising(const Context& context, const SandboxSpec& spec, Submission* submission) {
  supervisor.emplace(context, identity.ids.supervisor);
  BootStreams streams = sandbox->TakeBootStreams();
  CgroupFiles cgroup = sandbox->cgroup().OpenFiles(sandbox->part_to_freeze());
  SupervisorHandles handles{.init = std::move(streams.console.init),
                            .gateway = Duplicate(gateway->channel.fd()),
                            .control_listener = registration.TakeControlListener(),
                            .console_listener = std::move(streams.console.terminal_listener),
                            .runtime = std::move(streams.exit),
                            .runtime_log = std::move(streams.log),
                            .kill_sandbox = sandbox->cgroup().OpenKillSwitch(),
                            .kill_gateway = gateway->cgroup.OpenKillSwitch(),
                            .freeze = std::move(cgroup.freeze),
                            .cpu_statistics = std::move(cgroup.cpu_statistics),
                            .memory_statistics = std::move(cgroup.memory_statistics),
                            .memory_events = std::move(cgroup.memory_events),
                            .link_statistics = Open("/proc/self/net/dev", O_RDONLY),
                            .registry = Open(context.instance.Registry(), O_RDONLY),
                            .counters = Duplicate(Context::kCountersFd),
                            .trace_listener = std::move(streams.trace_listener),
                            .terminal_signals = std::move(streams.terminal_signals),
                            .client = submission ? std::move(submission->supervisor_channel) : Fd()};
  std::vector<int> fds;
  for (const Fd* handle : handles.All()) {
    if (*handle) fds.push_back(**handle);
  }
  const LeaseGranted& lease = network.lease();
  supervisor->channel.Send(
      Supervise{.handshake = {sandbox->confinement(), lease.subnet.Gateway(), lease.http_port},
                .traced = static_cast<bool>(handles.trace_listener),
                .has_client = submission != nullptr,
                .park_above = context.config.park_above.value_or(8 * sysconf(_SC_NPROCESSORS_ONLN)),
                .thaw_less_above = static_cast<uint64_t>(128 * sysconf(_SC_NPROCESSORS_ONLN)),
                .link = "cordon-" + registration.id(),
                .is_restored = spec.StartsEmpty()},
      fds);
}

void Slot::WarmUp(const SandboxSpec& spec) {
  if (spec.StartsEmpty()) return;  // It has no init yet.
  if (spec.runs_as_root) return;   // Its root is made in one step, with the run's own system.
  // No program of an image's may run before a record is kept.
  supervisor->channel.Ask<Ok>(
      SetUpMounts{{placements.begin(), placements.end() - 1}, false, !spec.has_image});
  placements.erase(placements.begin(), placements.end() - 1);
}

void Slot::RestoreAddresses(const InnerNetwork& remembered) {
  network.Map(remembered, identity);
  WriteResolvConf();
}

void Slot::WriteResolvConf() {
  const Ipv4 resolver = network.lease().SeenFromInside().subnet.Gateway();
  WriteAll(*std::exchange(resolv_conf_, {}), fmt::format("nameserver {}\n", FormatIpv4(resolver)),
           "resolv.conf");
}

std::vector<pid_t> Slot::VitalProcesses() const {
  std::vector<pid_t> pids = sandbox->vital_processes();
  pids.insert(pids.end(), {gateway->process.pid(), supervisor->process.pid()});
  return pids;
}

void Slot::BuildRoot(const Instance& instance, const Blueprint& blueprint) {
  const SandboxSpec& spec = blueprint.spec;
  const fs::path top = stage / (spec.has_image ? "skeleton" : "root");
  const Skeleton skeleton{spec.GuestRoot(identity.ids), spec.runs_as_root};
  spec.has_image ? BuildImageLayer(top, skeleton)
                 : BuildRootfs(top, skeleton, packaged_files.emplace(instance));
  resolv_conf_ = Open(top / "etc/resolv.conf", O_WRONLY | O_NOFOLLOW);
  if (!spec.has_image) return;

  // Nothing is written into the image, where a link could lead anywhere. Our own files are a layer above it.
  const ImageRoot& image = blueprint.image.value();
  image.mount_points.MakeBelow(top);
  BindReadOnly(top, top);
  AttachMount(*MountForRun({&image.owner, *blueprint.descriptors.at(1), identity.ids},
                           *blueprint.descriptors.at(0), image.name, Writes::kRefused),
              stage / "image");
  RefuseMountsBelow(stage / "image", image.name);
  AttachMount(
      *NewMount("overlay", {{"lowerdir", fmt::format("{0}/skeleton:{0}/image", stage.path().native())}}),
      stage / "root");
}

}  // namespace cordon::launcher
