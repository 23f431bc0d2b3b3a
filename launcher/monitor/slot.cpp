#include "launcher/monitor/slot.h"

#include <unistd.h>

#include <algorithm>

#include "common/policy/guest.h"
#include "launcher/host/mounts.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kBootLimit{60};

}  // namespace

Offered::Offered(const RunRequest& request, std::vector<Fd> fds) {
  std::ranges::reverse(fds);
  const auto take = [&](bool is_expected) {
    if (!is_expected) return Fd();
    if (fds.empty()) Fail("the request's descriptors are amiss");
    Fd next = std::move(fds.back());
    fds.pop_back();
    return next;
  };
  secrets = take(true);
  mount_namespace = take(true);
  while (mounts.size() < request.policy.mounts.size()) mounts.push_back(take(true));
  workspace = take(!request.policy.workspace.path.empty());
  git_dir = take(workspace && !request.git_dir.empty());
  image = take(!request.policy.image.empty());
}

Shape Order::SandboxShape() const {
  const Policy& policy = request.policy;
  const bool is_setgid = offered.workspace && (StatusOf(*offered.workspace).st_mode & S_ISGID) != 0;
  return {policy.limits, policy.runtime, policy.alarms && policy.runtime != "crun", is_setgid,
          !policy.image.empty()};
}

Cell::Cell(const Context& context, const Shape& shape, const Order* order)
    : ids(getpid()),
      registration(context),
      network(context.instance, registration.id()),
      stage(context.instance) {
  const auto deadline = Clock::now() + kBootLimit;
  BuildRoot(shape.has_image ? order : nullptr);
  if (shape.traced) trace.emplace(stage);
  sandbox.emplace(context, stage, registration.id(), shape, ids, network.network_namespace());
  sandbox->init().TrySend(ProbeGateway{network.lease().subnet.Gateway(), network.lease().http_port,
                                       sandbox->runtime().SharesKernel()});
  // The runtime waits to be greeted, but only after it has begun, and the gateway starts in that time.
  gateway.emplace(context, registration.id(), ids.gateway);
  if (trace) trace->Greet(sandbox->console().runtime.fd(), deadline);

  scratch.emplace(context, shape.limits.disk, ids, stage / "scratch");
  AwaitBoot(deadline);  // First: a mount that is made while the runtime copies its own could miss them.
  for (const auto& [name, target] :
       {std::pair{"tmp", "/tmp"}, {"var-tmp", "/var/tmp"}, {"home", guest::kHome}, {"work", guest::kWork}}) {
    placements.push_back(
        {stage.ShowOwn(*CloneMount(*Open(scratch->path() / name, O_PATH), name), name), target});
  }
  RequestShortTimeSlice();  // Only now, or the sandbox would inherit it.
  if (sandbox->runtime().SharesKernel()) return;
  sandbox->ShowMountsToSentry();
  network.Ask<Ok>(ArmTripwire{ids.sentry});
}

// The sandbox is made before the gateway, yet must not outlive it.
Cell::~Cell() { sandbox.reset(); }

void Cell::WarmUp() {
  sandbox->init().Ask<Ok>(
      Furnish{.placements = {placements.begin(), placements.end() - 1}, .is_last = false, .rehearses = true});
  placements.erase(placements.begin(), placements.end() - 1);
  if (trace) trace->Take();
}

void Cell::BuildRoot(const Order* order) const {
  if (!order) {
    BuildSkeleton(stage / "root", network.lease().subnet.Gateway());
    BuildRootfs(stage / "root");
    return;
  }
  // Nothing is written into the image, where a link could lead anywhere. Our own files are a layer above it.
  const Policy& policy = order->request.policy;
  BuildSkeleton(stage / "skeleton", network.lease().subnet.Gateway());
  for (size_t i = 0; i < policy.mounts.size(); ++i) {
    MakeMountPoint(stage / "skeleton", policy.mounts[i].target,
                   S_ISDIR(StatusOf(*order->offered.mounts[i]).st_mode));
  }
  AttachMount(*MountForRun({&order->caller, *order->offered.mount_namespace, ids}, *order->offered.image,
                           policy.image, Writes::kRefused),
              stage / "image");
  Stage::RefuseMountsBelow(stage / "image", policy.image);
  AttachMount(
      *NewMount("overlay", {{"lowerdir", fmt::format("{0}/skeleton:{0}/image", stage.path().native())}}),
      stage / "root");
}

void Cell::AwaitBoot(Clock::time_point deadline) {
  auto probe = sandbox->init().Receive(deadline);
  if (!probe && sandbox->cgroup().OutOfMemoryKills() > 0)
    Fail("the sandbox ran out of memory as it started; raise the limit with --memory");
  if (!probe) Fail("the sandbox did not start: {}", sandbox->LastWords());
  if (const auto* failure = probe->As<Failure>()) {
    Fail(
        "the sandbox cannot reach its gateway ({}), so the host's firewall must be in the way; let it "
        "through: {}",
        failure->message, network.Ask<NetworkStatus>(NetworkQuery{}).firewall_mend);
  }
}

}  // namespace cordon::launcher
